package cni

import "bytes"

// calico holds the settings that decide which requests Calico's plugin makes. Canal runs the same plugin.
type calico struct {
	Datastore     string `json:"datastore_type"`
	EtcdEndpoints string `json:"etcd_endpoints"`
	EtcdDiscovery string `json:"etcd_discovery_srv"`
	APIGroup      string `json:"calico_api_group"`
	IPAM          struct {
		Type string `json:"type"`
	} `json:"ipam"`
	Policy struct {
		Type string `json:"type"`
	} `json:"policy"`
	Kubernetes struct {
		Kubeconfig string `json:"kubeconfig"`
	} `json:"kubernetes"`
}

func calicoUse(p plugin) (use, error) {
	var c calico
	if err := decode(p.path, p.settings, &c); err != nil {
		return use{}, err
	}
	u := use{name: calicoComponent, kubeconfig: c.Kubernetes.Kubeconfig}
	if c.APIGroup == "projectcalico.org/v3" {
		u.calicoGroup = "projectcalico.org"
	}
	storesInKubernetes := c.Datastore == "kubernetes" || c.Datastore+c.EtcdEndpoints+c.EtcdDiscovery == ""
	if storesInKubernetes {
		u.features = append(u.features, "calico-datastore")
	}
	if c.Policy.Type == "k8s" {
		u.features = append(u.features, "calico-policy")
	}
	switch {
	case c.IPAM.Type == "calico-ipam" && storesInKubernetes:
		u.features = append(u.features, "calico-ipam", "calico-node-lookup")
	case c.IPAM.Type == "host-local" && bytes.Contains(bytes.ToLower(p.settings), []byte(`"usepodcidr`)):
		// usePodCidr stands for the Node's subnet, and may appear at any depth of the ranges.
		u.features = append(u.features, "calico-node-lookup")
	}
	if len(u.features) == 0 {
		return use{}, nil // It never logs in with its kubeconfig.
	}
	return u, nil
}
