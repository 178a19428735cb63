# Operators that issue their own certificates, and by default renew them later
# than the usual thresholds allow. A certificate is theirs if its issuer's name
# starts with issuer and it lasts for life: one made by hand may have the name too.
# Operator Lifecycle Manager. Its older CAs have no common name.
- {issuer: olm-selfsigned-, life: 730d, renewBefore: 1d}
- {issuer: 'O=Red Hat\, Inc.', life: 730d, renewBefore: 1d}
# Elastic Cloud on Kubernetes.
- {issuer: elastic-webhook-ca, life: 365d, renewBefore: 1d}
# Kyverno's CA. Its leaves are renewed with a tenth of their life left.
- {issuer: "*.kyverno.svc", life: 365d, renewBefore: 15d}
