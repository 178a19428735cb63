version: "2"

run:
  tests: true
  build-tags: [e2e, measure, sweep, upgrade]

linters:
  default: none
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errcheck
    - errorlint
    - gocritic
    - govet
    - ineffassign
    - lll
    - misspell
    - nolintlint
    - revive
    - sloglint
    - staticcheck
    - unconvert
    - unparam
    - unused
    - usestdlibvars
  settings:
    # The direction of imports. Each rule is a layer of docs/architecture.md.
    depguard:
      rules:
        base:
          list-mode: lax
          files:
            ["!$test", "**/internal/report/**", "**/internal/parallel/**"]
          deny: &ours
            - {pkg: github.com/kube-auth-exporter/kube-auth-exporter/, desc: see the layers in docs/architecture.md}
        model:
          list-mode: lax
          files:
            ["!$test", "**/internal/rbac/**", "**/internal/host/**", "**/internal/lifecycle/**",
             "**/internal/config/**", "**/internal/pki/**", "**/internal/profile/**",
             "**/internal/plan/**"]
          allow:
            [&report github.com/kube-auth-exporter/kube-auth-exporter/internal/report,
             &parallel github.com/kube-auth-exporter/kube-auth-exporter/internal/parallel,
             &rbac github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac,
             &host github.com/kube-auth-exporter/kube-auth-exporter/internal/host,
             &lifecycle github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle,
             &config github.com/kube-auth-exporter/kube-auth-exporter/internal/config,
             &pki github.com/kube-auth-exporter/kube-auth-exporter/internal/pki,
             &profile github.com/kube-auth-exporter/kube-auth-exporter/internal/profile,
             &plan github.com/kube-auth-exporter/kube-auth-exporter/internal/plan]
          deny: *ours
        clients:
          list-mode: lax
          files:
            ["!$test", "**/internal/kube/**", "**/internal/access/**", "**/internal/credential/**"]
          allow:
            [*report, *parallel, *rbac, *host, *lifecycle, *config, *pki, *profile, *plan,
             &kube github.com/kube-auth-exporter/kube-auth-exporter/internal/kube,
             &access github.com/kube-auth-exporter/kube-auth-exporter/internal/access,
             &credential github.com/kube-auth-exporter/kube-auth-exporter/internal/credential]
          deny: *ours
        facts:
          list-mode: lax
          files:
            ["!$test", "**/internal/cluster/**", "**/internal/discover/**", "**/internal/needs/**",
             "**/internal/refusal/**"]
          allow:
            [*report, *parallel, *rbac, *host, *lifecycle, *config, *pki, *profile, *plan, *kube, *access,
             *credential,
             &cluster github.com/kube-auth-exporter/kube-auth-exporter/internal/cluster,
             &discover github.com/kube-auth-exporter/kube-auth-exporter/internal/discover,
             &needs github.com/kube-auth-exporter/kube-auth-exporter/internal/needs,
             &refusal github.com/kube-auth-exporter/kube-auth-exporter/internal/refusal]
          deny: *ours
        checks:
          list-mode: lax
          files:
            ["!$test", "**/internal/check/*/**"]
          allow:
            [*report, *parallel, *rbac, *host, *lifecycle, *config, *pki, *profile, *plan, *kube, *access,
             *credential, *cluster, *discover, *needs, *refusal,
             &check-internal github.com/kube-auth-exporter/kube-auth-exporter/internal/check/internal]
          deny: *ours
        diagnosis:
          list-mode: lax
          files:
            ["!$test", "**/internal/diagnose/**", "**/internal/engine/**"]
          allow:
            [*report, *parallel, *rbac, *host, *lifecycle, *config, *pki, *profile, *plan, *kube, *access,
             *credential,
             &diagnose github.com/kube-auth-exporter/kube-auth-exporter/internal/diagnose]
          deny: *ours
        output:
          list-mode: lax
          files:
            ["!$test", "**/internal/render/**", "**/internal/server/**", "**/collector/**"]
          allow:
            [*report, *parallel, *rbac, *host, *lifecycle, *config, *pki, *profile, *plan,
             &render github.com/kube-auth-exporter/kube-auth-exporter/internal/render,
             &docs-runbooks github.com/kube-auth-exporter/kube-auth-exporter/docs/runbooks]
          deny: *ours
        commands:
          list-mode: lax
          files: ["!$test", "**/internal/{check,compare,explain,fleet,manifest,snapshot}/*.go"]
          deny:
            - {pkg: *render, desc: only cmd writes output}
            - {pkg: github.com/kube-auth-exporter/kube-auth-exporter/internal/server, desc: only cmd writes output}
            - {pkg: github.com/kube-auth-exporter/kube-auth-exporter/collector, desc: only cmd writes output}
    lll:
      line-length: 120
    nolintlint:
      require-explanation: true
      require-specific: true
    sloglint:
      no-global: all
      static-msg: true
      key-naming-case: snake
  exclusions:
    # Close, Remove and printing, whose errors leave nothing to be done.
    presets: [std-error-handling]
    rules:
      # Long lines are refused in the product. Tests and generators hold manifests and queries.
      - linters: [lll]
        path: (_test\.go$|^(e2e|tools|dashboards)/)
      # The dashboards keep the classic model, since Grafana before 12 cannot load schema v2.
      - linters: [staticcheck]
        text: 'SA1019: .*Prefer using dashboardv2\.Dashboard'

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/kube-auth-exporter/kube-auth-exporter]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
