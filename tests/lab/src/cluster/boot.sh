#!/usr/bin/env bash
# The first process of a node, in new namespaces. Its working directory is the node's own.
set -euo pipefail
node=$PWD

hostname "$1"

# /run is empty at each boot, but for the lab's files. /var/lib and /var/log are the node's disk.
mount -t tmpfs tmpfs /mnt
mkdir /mnt/lab
mount --rbind /run/lab /mnt/lab
mount --no-mtab --move /mnt /run
cd "$node"
mount --bind lib /var/lib
mount --bind log /var/log
bash -eu mount-cgroups.sh

# Shows this node a plain file that holds $2 in place of the machine's $1.
mask() {
  [[ -e $1 ]] || return 0
  echo "$2" >"/run/mask${1//\//-}"
  mount --bind "/run/mask${1//\//-}" "$1"
}
mask /proc/sys/kernel/random/boot_id "$(</proc/sys/kernel/random/uuid)"
mask /sys/class/dmi/id/product_uuid "$2"
mask /etc/machine-id "${2//-/}"
# The kubelet would set these for the whole machine.
mask /proc/sys/kernel/keys/root_maxbytes 25000000
mask /proc/sys/kernel/keys/root_maxkeys 1000000
mask /proc/sys/kernel/panic 10
mask /proc/sys/kernel/panic_on_oops 1
mask /proc/sys/vm/overcommit_memory 1
mask /proc/sys/vm/panic_on_oom 0
mask /proc/sysrq-trigger ''
mount --make-rshared /

# On cgroup v2, only a group without processes can pass its controllers on.
if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
  mkdir /sys/fs/cgroup/system
  echo $$ >/sys/fs/cgroup/system/cgroup.procs
  read -ra controllers </sys/fs/cgroup/cgroup.controllers
  until echo "${controllers[*]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control; do sleep 0.1; done
fi

containerd --config containerd.toml &>>log/containerd.log &
until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.1; done
for archive in /run/lab/images/*.tar; do ctr --namespace k8s.io images import "$archive"; done
kube-proxy --config kube-proxy.json &>>log/kube-proxy.log &

# Restarts the kubelet as an init system would, unless it was stopped on purpose.
while true; do
  [[ -e /run/kubelet.stopped ]] || bash kubelet.sh &>>log/kubelet.log || true
  sleep 0.5
done
