export { removeOsds, restoreOsds } from './osds.js';
export { checkPurge, deleteNode, editKubeadmConfig, recheckPurge, removeEtcdMember, snapshotEtcd } from './steps.js';
