#!/bin/sh
# Prepares a node, and then makes systemd its process 1. When that ends, the kernel ends everything on the node.
set -eu
dir=$1 name=$2 address=$3 gateway=$4 kubelet=$5

# A kubelet sets kernel tunables and manages cgroups, so it must never see the machine itself.
for kind in user mnt net pid uts ipc cgroup; do
  if grep -qxF "$(readlink "/proc/self/ns/$kind")" "$dir/outer-namespaces"; then
    echo "The $kind namespace is not private" >&2
    exit 1
  fi
done
mount --make-rprivate /
for path in $(findmnt --submounts --noheadings --list --output TARGET /sys/fs/cgroup) /proc/sys/kernel /proc/sys/vm; do
  mountpoint -q "$path" || mount --bind "$path" "$path"
  mount -o remount,bind,ro "$path"
  findmnt --noheadings --output OPTIONS "$path" | tail -n 1 | grep -q '^ro'
done
mount --bind "$dir/boot-id" /proc/sys/kernel/random/boot_id
# The node sees only the cgroup that was made for it.
mount -t cgroup2 cgroup2 /sys/fs/cgroup
for path in /boot /run /var/lib /var/log /opt /usr/local; do mount -t tmpfs -o mode=755 tmpfs "$path"; done
ln -s "$dir" /run/harness
mkdir /run/etc /run/etc-work /run/dev
mount -t tmpfs -o mode=755 tmpfs /run/dev
for device in null zero full random urandom tty; do
  touch "/run/dev/$device"
  mount --bind "/dev/$device" "/run/dev/$device"
done
mkdir /run/dev/shm
touch /run/dev/console
mount --bind "$dir/init.log" /run/dev/console
ln -s /proc/self/fd /run/dev/fd
mount --rbind /run/dev /dev
cp -a "$dir/etc/." /run/etc
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work /etc
mount --make-rshared /

hostname "$name"
echo "$name" >/etc/hostname
ip link set lo up
until ip link set eth0 up 2>/dev/null; do sleep 0.05; done
ip address add "$address/24" dev eth0
ip route add default via "$gateway"

mkdir -p /var/lib/kubelet/device-plugins /etc/kubernetes/manifests
cp "$dir/machine.json" /var/lib/kubelet/device-plugins/
cp -a "$dir/bin" /usr/local/bin
ln -s "$kubelet" /usr/local/bin/kubelet
tr -d - <"$dir/boot-id" >/etc/machine-id

# Only the tests' own units exist. The machine's would clean /tmp, load modules and set tunables.
exec env container=other SYSTEMD_UNIT_PATH="/run/systemd/transient:$dir/units" SYSTEMD_GENERATOR_PATH=/nonexistent \
  SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent /lib/systemd/systemd --log-target=console --show-status=no
