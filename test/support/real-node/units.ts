// All the systemd units of a real node.
const service = (lines, unit = '') => `[Unit]\n${unit}\n[Service]\n${lines}\n`;
const target = (lines = '') => `[Unit]\nDefaultDependencies=no\n${lines}\n`;
const EARLY = 'DefaultDependencies=no';
const toLog = (name) => `StandardOutput=append:/run/harness/${name}.log\nStandardError=inherit`;
/** What the tests count. The file is beside the nodes' folders, so it has the order across nodes. */
const note = (what) => `/bin/sh -c 'echo "%H ${what}" >>/run/harness/../systemd.log'`;

const BASE = {
  'default.target': target('Wants=dbus.service systemd-logind.service systemd-journald.service kubelet.service'),
  'sysinit.target': target(),
  'basic.target': target(),
  'shutdown.target': target('RefuseManualStart=yes'),
  'reboot.target': target('Requires=systemd-reboot.service\nAfter=systemd-reboot.service\nAllowIsolate=yes'),
  // In a PID namespace, the reboot itself only ends process 1.
  'systemd-reboot.service': service(
    `Type=oneshot\nExecStart=${note('reboot')}`,
    `${EARLY}\nRequires=shutdown.target\nAfter=shutdown.target\nSuccessAction=reboot-immediate`,
  ),
  'dbus.socket': `[Unit]\n${EARLY}\n[Socket]\nListenStream=/run/dbus/system_bus_socket\n`,
  'dbus.service': service(
    'Type=notify\nNotifyAccess=main\nExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation',
    'Requires=dbus.socket',
  ),
  'systemd-logind.service': service(
    'Type=notify\nExecStart=/lib/systemd/systemd-logind\nRuntimeDirectory=systemd/inhibit systemd/seats systemd/sessions systemd/users',
    'After=dbus.service',
  ),
  'systemd-journald.service': service(
    'Type=notify\nExecStart=/lib/systemd/systemd-journald\nStandardOutput=null',
    EARLY,
  ),
  // As in its own package, containers outlive it.
  'containerd.service': service(
    `Type=notify\nKillMode=process\nDelegate=yes\nExecStart=/usr/bin/containerd --config /run/harness/containerd.toml\n${toLog('containerd')}`,
  ),
  'images.service': service(
    `Type=oneshot\nRemainAfterExit=yes\nExecStart=/usr/bin/xargs -a /run/harness/images -n 1 ctr -n k8s.io images import --snapshotter native\n${toLog('images')}`,
    'Wants=containerd.service\nAfter=containerd.service',
  ),
};

export function unitsOf({ address, labels, version }) {
  const flags = `--config /run/harness/kubelet.json --kubeconfig /etc/kubernetes/kubelet.conf --node-ip ${address} --node-labels=${labels} --version=${version}`;
  // An RKE2 service runs the kubelet itself. Here the two only start and stop together.
  const rke2 = (name) =>
    service(
      `Type=oneshot\nRemainAfterExit=yes\nExecStart=/usr/local/bin/rke2 start\nExecStartPost=/bin/systemctl start kubelet\nExecStartPost=${note(`start ${name}`)}\nExecStop=/bin/systemctl stop kubelet`,
    );
  return {
    ...BASE,
    'kubelet.service': service(
      `ExecStart=/usr/local/bin/kubelet ${flags}\nExecStop=/bin/sh -c 'echo stop >>/run/kubelet.restarts'\nRestart=always\nRestartSec=0.2\nTimeoutStopSec=5\n${toLog('kubelet')}`,
      'Wants=images.service\nAfter=images.service\nStartLimitIntervalSec=0',
    ),
    ...Object.fromEntries(['rke2-server', 'rke2-agent'].map((name) => [`${name}.service`, rke2(name)])),
  };
}
