export { uninstall } from './uninstall.js';
