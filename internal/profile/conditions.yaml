# What the conditions about a workload's settings mean. All of a list must hold.
- name: all-namespaces
  if: [{flag: namespace, is: [""]}]
# Calico keeps its data in Kubernetes, not in etcd.
- name: calico-crds
  if: [&crds {env: DATASTORE_TYPE, is: [kubernetes]}]
# No Typha watches for calico-node.
- name: calico-watches
  if: [*crds, {env: FELIX_TYPHAK8SSERVICENAME, is: ["", none]}]
# Calico assigns the pods' addresses. Canal's are always host-local.
- name: calico-ipam
  if:
    - *crds
    - {env: USE_POD_CIDR, isNot: ["true"]}
    - {env: CALICO_NETWORKING_BACKEND, isNot: [none]}
    - {label: k8s-app, isNot: [canal]}
