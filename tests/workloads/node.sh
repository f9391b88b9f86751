#!/bin/bash
# A Kubernetes cluster of one node: node.sh FOLDER KUBERNETES CONTAINERD
#
# It must be the first process of new PID, mount, network, UTS, IPC and cgroup namespaces. Its logs
# go to FOLDER, whose *.tar are images to import, `pause` among them. It says `ready`
# after each step, and ends with its input.
set -euo pipefail
[ $$ = 1 ]
cd "$1"
export PATH="$2/bin:$3/usr/bin:$3/usr/sbin:/usr/bin:/usr/sbin:/bin:/sbin" HOME=$1 GOMAXPROCS=2

# etcd and containerd sync each write, and their requests time out while the disk is busy.
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/lib
mkdir -p var/log
mount --bind var/log /var/log
ip link set lo up
ip address add 10.99.0.1/32 dev lo

# The same hierarchies again, so that their top is this namespace's cgroup.
hierarchies=$(grep -E '^\S+ /sys/fs/cgroup\S* cgroup2? ' /proc/self/mounts)
umount --recursive --lazy /sys
mount -t sysfs sysfs /sys
grep -q ' /sys/fs/cgroup ' <<<"$hierarchies" || mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r _ path type options _; do
    mkdir -p "$path"
    [ "$type" = cgroup ] || options=rw
    mount -t "$type" -o "${options//release_agent=*,/}" cgroup "$path"
done <<<"$hierarchies"
if [ -e /sys/fs/cgroup/cgroup.procs ]; then
    # In v2, a cgroup that hands controllers down can hold no process.
    mkdir /sys/fs/cgroup/node
    echo 1 >/sys/fs/cgroup/node/cgroup.procs
fi

# These belong to the whole host. The kubelet is shown the values that it wants, and may set none.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

mkdir cni
cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods",
 "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.99.1.0/24"}}]}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
cni = { bin_dir = "$3/usr/lib/cni", conf_dir = "$1/cni" }
END
cat >kubeconfig <<END
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: test, user: {token: test}}]
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
evictionHard: {memory.available: 1Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
protectKernelDefaults: true
registerWithTaints: [{key: dedicated, effect: NoSchedule}]
resolvConf: ""
volumePluginDir: $1/plugins
END
echo test,admin,1,system:masters >tokens
openssl ecparam -genkey -name prime256v1 -noout -out accounts.key

start() { "$@" >"$1.log" 2>&1 </dev/null & }
retry() { until "$@" >/dev/null 2>&1; do sleep 0.5; done; }

start containerd --config containerd.toml
start etcd --data-dir /var/lib/etcd
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certificates --bind-address=127.0.0.1 \
    --advertise-address=10.99.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.99.2.0/24 \
    --token-auth-file=tokens --service-account-issuer=test --service-account-key-file=accounts.key \
    --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
retry test -S /run/containerd/containerd.sock
for image in *.tar; do
    ctr --namespace k8s.io images import "$image" >&2
done
echo ready

retry kubectl --kubeconfig=kubeconfig get --raw /readyz
start kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --controllers=daemonset
start kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
start kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --hostname-override=node-1 --node-ip=10.99.0.1
echo ready

retry kubectl --kubeconfig=kubeconfig wait --for=condition=Ready node/node-1
echo ready
read -r _
