export { queueNotices } from './queue.js';
export { postNotice } from './webhook.js';
