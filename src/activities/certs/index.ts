export { checkCerts } from './check.js';
export { rotateContourCerts } from './contour.js';
export { rotateControlPlaneCerts } from './control-plane.js';
export { updateKubeletClientCert } from './kubelet-client.js';
export { rotateKurlProxyCert } from './kurl-proxy.js';
export { rotateRegistryCert } from './registry.js';
export { checkRotateCertsDue, stampCertRotation } from './stamp.js';
