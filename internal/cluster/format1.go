package cluster

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// fromFormat1 migrates format 1, which repeats roles and bindings within each account. Its hashes of pod
// templates are dropped, since they cannot distinguish a new image from a restart.
func fromFormat1(data []byte) (storedState, error) {
	var old struct {
		Accounts []struct {
			User   string
			Named  bool
			Grants []struct {
				Binding *rbac.Binding
				Role    *rbac.Role
				Parts   []*rbac.Role
				Lost    time.Time
			}
		}
	}
	if err := json.Unmarshal(data, &old); err != nil {
		return storedState{}, err
	}
	var s storedState
	roles, bindings := map[string]int{}, map[string]int{}
	for _, a := range old.Accounts {
		account := storedAccount{User: a.User, accountState: accountState{Named: a.Named}}
		for _, g := range a.Grants {
			if g.Binding == nil {
				return storedState{}, errDamaged
			}
			binding := storedBinding{Ref: g.Binding.Ref, Meta: g.Binding.Meta, Role: intern(&s.Roles, roles, g.Role)}
			for _, part := range g.Parts {
				binding.Parts = append(binding.Parts, intern(&s.Roles, roles, part))
			}
			account.Grants = append(account.Grants, storedGrant{
				Binding: intern(&s.Bindings, bindings, binding), ByName: slices.Contains(g.Binding.Users, a.User),
				Groups: g.Binding.For(rbac.Subject{User: a.User}).Groups, Lost: g.Lost,
			})
			// Format 1 assumed that a workload had been healthy since its first loss.
			if !g.Lost.IsZero() && (account.HealthySince.IsZero() || g.Lost.Before(account.HealthySince)) {
				account.HealthySince = instant(g.Lost)
			}
		}
		s.Accounts = append(s.Accounts, account)
	}
	return s, nil
}
