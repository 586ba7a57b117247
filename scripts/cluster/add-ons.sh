# What a whole deployment needs of a cluster. kubernetes-node.sh reads this once its node takes pods.

start kube-proxy --kubeconfig $KUBECONFIG --hostname-override node --cluster-cidr 10.201.0.0/24 --oom-score-adj 0 \
  --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
start kube-router --kubeconfig $KUBECONFIG --hostname-override node --service-cluster-ip-range 10.202.0.0/24 \
  --run-firewall --run-router=false --run-service-proxy=false --enable-cni=false

# With the times that kubeadm gives it, for which a pod's old address is remembered.
cat >$state/Corefile <<END
.:53 {
  bind $address
  ready $address:8181
  kubernetes cluster.local {
    kubeconfig $KUBECONFIG test
    ttl 30
  }
  cache 30 .
}
END
start coredns -conf $state/Corefile

registry=127.0.0.1:5000
echo "{version: 0.1, http: {addr: '$registry'}, storage: {filesystem: {rootdirectory: $state/registry}}}" >$state/registry.yaml
start docker-registry serve $state/registry.yaml

for url in $address:8181/ready $address:10256/healthz $address:20244/healthz $registry/v2/; do
  wait_for curl --fail --noproxy '*' "http://$url"
done

export ROLLCAGE_TEST_IMAGE=$registry/rollcage:test
wait_for buildah push --tls-verify=false --compression-format zstd --compression-level 1 localhost/rollcage:test "$ROLLCAGE_TEST_IMAGE"

# No provisioner is here, so the claims find volumes that are ready made.
for volume in a b c; do
  mkdir -p $state/volumes/$volume
  kubectl apply -f - >/dev/null <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: $volume}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  local: {path: $state/volumes/$volume}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]}}
END
done
