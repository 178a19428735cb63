# Operators that issue and renew their own certificates. A certificate matches an entry if its
# issuer's name starts with "issuer" and its validity period is "life". The name is not enough,
# since a certificate made by hand may have it too. "renewBefore" is set for an operator that
# renews later than the usual thresholds allow.
- {name: OLM, issuer: olm-selfsigned-, life: 730d, renewBefore: 1d}
# OLM's older CAs have no common name.
- {name: OLM, issuer: 'O=Red Hat\, Inc.', life: 730d, renewBefore: 1d}
- {name: Elastic's operator, issuer: elastic-webhook-ca, life: 365d, renewBefore: 1d}
# The first entry is Kyverno's CA. The second is its leaves, which it renews with a tenth of their life left.
- {name: Kyverno, issuer: "*.kyverno.svc", life: 365d, renewBefore: 15d}
- {name: Kyverno, issuer: "*.kyverno.svc", life: 150d}
- {name: cert-manager, issuer: cert-manager-webhook-ca}
- {name: &openshift an OpenShift operator, issuer: openshift-service-serving-signer@}
- {name: *openshift, issuer: kube-apiserver-lb-signer, life: 30d}
- {name: *openshift, issuer: kube-apiserver-service-network-signer, life: 30d}
- {name: *openshift, issuer: openshift-kube-apiserver-operator_}
- {name: *openshift, issuer: openshift-kube-controller-manager-operator_}
