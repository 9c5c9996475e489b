/** A device plugin as another tool, or a person with NVIDIA's static manifest, writes it. */
export function foreignPlugin({
  name = 'nvidia-device-plugin-daemonset',
  namespace = 'kube-system',
  metadata = {},
  container = {},
  ...pod
} = {}) {
  const labels = { name: name.replace('daemonset', 'ds') };
  const path = '/var/lib/kubelet/device-plugins';
  const containers = [
    {
      name: 'nvidia-device-plugin-ctr',
      image: 'nvcr.io/nvidia/k8s-device-plugin:v0.20.0',
      volumeMounts: [{ name: 'kubelet-device-plugins-dir', mountPath: path }],
      ...container,
    },
  ];
  const volumes = [{ name: 'kubelet-device-plugins-dir', hostPath: { path, type: 'Directory' } }];
  return {
    apiVersion: 'apps/v1',
    kind: 'DaemonSet',
    metadata: { name, namespace, ...metadata },
    spec: {
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { containers, volumes, ...pod } },
    },
  };
}

export const HELM = {
  labels: { 'app.kubernetes.io/managed-by': 'Helm' },
  annotations: { 'meta.helm.sh/release-name': 'nvdp' },
};
