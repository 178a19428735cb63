mustExist: [coredns, kube-proxy, calico-cni]
