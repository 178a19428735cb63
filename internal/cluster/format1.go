package cluster

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
)

// fromFormat1 migrates a state file that has its roles and bindings within each account.
// Its hashes of pod templates cannot tell a new image from a restart, and so are of no use.
func fromFormat1(data []byte) (state, error) {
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
		return state{}, err
	}
	var s state
	roles, bindings := map[string]int{}, map[string]int{}
	for _, a := range old.Accounts {
		account := storedAccount{User: a.User, standing: standing{Named: a.Named}}
		for _, g := range a.Grants {
			if g.Binding == nil {
				return state{}, errDamaged
			}
			binding := storedBinding{Ref: g.Binding.Ref, Meta: g.Binding.Meta, Role: intern(&s.Roles, roles, g.Role)}
			for _, part := range g.Parts {
				binding.Parts = append(binding.Parts, intern(&s.Roles, roles, part))
			}
			account.Grants = append(account.Grants, storedGrant{
				Binding: intern(&s.Bindings, bindings, binding), ByName: slices.Contains(g.Binding.Users, a.User),
				Groups: g.Binding.For(rbac.Subject{User: a.User}).Groups, Lost: g.Lost,
			})
			// That format took a workload to have been healthy ever since.
			if !g.Lost.IsZero() && (account.HealthySince.IsZero() || g.Lost.Before(account.HealthySince)) {
				account.HealthySince = instant(g.Lost)
			}
		}
		s.Accounts = append(s.Accounts, account)
	}
	return s, nil
}
