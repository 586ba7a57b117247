#!/usr/bin/env bash
# Starts the cluster, and runs its arguments with an administrator's KUBECONFIG. Run it through kubernetes.sh.
set -euo pipefail

[ "$(cat /proc/1/comm)" = catatonit ] && [ -z "$(ls -A /var/lib)" ] ||
  { echo "$0 changes mounts and networks, so it runs only through kubernetes.sh" >&2; exit 2; }

state=/var/lib/cluster
logs=/var/log/cluster
address=10.200.0.1
export KUBECONFIG=$state/admin.yaml KUBECACHEDIR=$state/cache CONTAINERD_ADDRESS=/run/containerd/containerd.sock

mount -t tmpfs -o mode=755 tmpfs /var/log
mkdir -p $state/{cni,pause/bin} $logs

# These are the host's, in any namespace. kubelet finds the values that it wants, and can write none.
for folder in vm kernel; do
  mount --bind /proc/sys/$folder /proc/sys/$folder
  mount -o remount,bind,ro /proc/sys/$folder
done
for wanted in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
  file=$state/$(basename ${wanted%=*})
  echo ${wanted#*=} >"$file"
  mount --bind "$file" /proc/sys/${wanted%=*}
done

ip link add node type bridge
ip address add $address/24 dev node
ip link set node up

start() {
  env -i PATH="$PATH" HOME=$state "$@" >"$logs/$1.log" 2>&1 </dev/null &
}

wait_for() {
  local deadline=$((SECONDS + 180))
  until "$@" >$logs/waiting.log 2>&1; do
    [ $SECONDS -lt $deadline ] || { tail -n 15 $logs/*.log >&2; echo "gave up waiting for: $*" >&2; exit 1; }
    sleep 0.5
  done
}

token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >$state/tokens.csv
openssl genrsa -out $state/accounts.key 2048 2>/dev/null
openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=kubernetes -addext subjectAltName=IP:$address,IP:10.202.0.1 \
  -keyout $state/server.key -out $state/server.crt 2>/dev/null

cat >$KUBECONFIG <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://$address:6443", certificate-authority: $state/server.crt}}]
users: [{name: admin, user: {token: "$token"}}]
END

cat >$state/containerd.toml <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "$state/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$state/cni"}
END

cat >$state/cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.201.0.0/24"}}
]}
END

cat >$state/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
address: $address
cgroupDriver: cgroupfs
failSwapOn: false
evictionPressureTransitionPeriod: 1s
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [$address]
clusterDomain: cluster.local
volumePluginDir: $state/volume-plugins
featureGates: {KubeletInUserNamespace: true}
END

start etcd --data-dir $state/etcd
start containerd --config $state/containerd.toml
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $address --advertise-address $address \
  --tls-cert-file $state/server.crt --tls-private-key-file $state/server.key \
  --token-auth-file $state/tokens.csv --authorization-mode RBAC --allow-privileged \
  --service-account-key-file $state/accounts.key --service-account-signing-key-file $state/accounts.key \
  --service-account-issuer https://$address:6443 --service-cluster-ip-range 10.202.0.0/24 \
  --kubelet-preferred-address-types InternalIP

# No registry can be reached, so even the image that holds a pod's namespaces is made here.
cp "$(command -v catatonit)" $state/pause/bin/
wait_for ctr version
bash "$(dirname "$0")/kubernetes-image.sh" localhost/pause:test $state/pause '{"Entrypoint": ["/bin/catatonit", "-P"]}'

wait_for kubectl get --raw /readyz
start kube-controller-manager --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0 \
  --root-ca-file $state/server.crt --flex-volume-plugin-dir $state/volume-plugins
start kube-scheduler --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0
start kubelet --kubeconfig $KUBECONFIG --config $state/kubelet.yaml --hostname-override node --node-ip $address

takes_pods() {
  [ "$(kubectl get node node -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}')" = True ]
}
wait_for takes_pods
wait_for kubectl get serviceaccount default
# A suite that needs more of a cluster names a script, which can use this one's functions and variables.
[ -z "${CLUSTER_ADD_ONS:-}" ] || source "$CLUSTER_ADD_ONS"
echo "kubernetes: ready after $SECONDS s" >&2

# The tests change a cluster only when this names it.
ROLLCAGE_TEST_NODE=$address "$@"
