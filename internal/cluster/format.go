package cluster

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/kube-auth-exporter/kube-auth-exporter/internal/lifecycle"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/rbac"
	"github.com/kube-auth-exporter/kube-auth-exporter/internal/report"
)

const (
	stateKind = "kube-auth-exporter state file"
	// stateVersion changes only with a migration, since every earlier format must stay readable.
	stateVersion = 2
	maxStateSize = 32 << 20
	// maxTarget is longer than any target with names that Kubernetes accepts.
	maxTarget = 1024
)

// State is all that is kept across restarts. It holds roles, bindings and names, and no secret.
type State struct {
	History
	Episodes []lifecycle.Episode
}

// storedState is the JSON form of a State. It holds each role and each binding once.
type storedState struct {
	report.StoredHeader
	// Cluster is the UID of kube-system, as in a snapshot.
	Cluster string       `json:"cluster"`
	Roles   []*rbac.Role `json:"roles"`
	// Bindings have no subjects. Each storedGrant holds the subjects that matter to it.
	Bindings []storedBinding     `json:"bindings"`
	Accounts []storedAccount     `json:"accounts"`
	Orphaned []storedGrant       `json:"orphaned,omitempty"`
	Had      []rbac.Ref          `json:"had,omitempty"`
	Episodes []lifecycle.Episode `json:"episodes,omitempty"`
}

// storedBinding refers to its role, and to the roles which that aggregates, by their indexes in Roles.
type storedBinding struct {
	rbac.Ref
	rbac.Meta
	Role  int   `json:"role"`
	Parts []int `json:"parts,omitempty"`
}

// storedGrant refers to its binding by an index in Bindings. ByName means that the binding names the user of
// the enclosing account.
type storedGrant struct {
	Binding int       `json:"binding"`
	ByName  bool      `json:"byName,omitempty"`
	Users   []string  `json:"users,omitempty"`
	Groups  []string  `json:"groups,omitempty"`
	Lost    time.Time `json:"lost,omitzero"`
	lossState
}

type storedAccount struct {
	// One of these is set.
	User  string `json:"user,omitempty"`
	Group string `json:"group,omitempty"`
	accountState
	RollOuts map[string]rollOut `json:"rollOuts,omitempty"`
	// Grants are still held, unless their Lost is set.
	Grants []storedGrant `json:"grants,omitempty"`
}

// The parts of a history, in the order in which they are kept when not all fit.
const (
	openLosses = iota
	openEpisodes
	platformGrants
	orphanedRoles
	builtInGrants
	externalGrants
	endedEpisodes
	tenantGrants
	tenantEpisodes
)

// part is a piece of the state that is either stored whole or left out.
type part struct {
	rank     int
	user     string
	grants   []loss
	episodes []lifecycle.Episode
}

// Encode returns as much of m as fits after packing, and describes what it left out.
func (m State) Encode(cluster string, pack func([]byte) (packed []byte, fits bool)) (data []byte, leftOut []string) {
	parts := m.parts()
	try := func(n int) ([]byte, bool) {
		plain, _ := json.Marshal(m.stateOf(cluster, parts[:n])) // These types always marshal.
		packed, fits := pack(plain)
		return packed, fits && len(plain) <= maxStateSize
	}
	if data, fits := try(len(parts)); fits {
		return data, nil
	}
	n := sort.Search(len(parts), func(n int) bool { _, fits := try(n + 1); return !fits })
	for _, p := range parts[n:] {
		leftOut = append(leftOut, p.String())
	}
	data, _ = try(n)
	return data, report.Distinct(leftOut, func(s string) string { return s }, nil)
}

func (p part) String() string {
	switch p.rank {
	case openEpisodes, tenantEpisodes:
		return "when some problems began"
	case orphanedRoles:
		return "the rules of some deleted roles"
	case endedEpisodes:
		return "the problems that have ended"
	default:
		return "grants of " + subjectAt(p.user).String()
	}
}

// parts splits m into parts, the most important first.
func (m State) parts() []part {
	var parts []part
	for _, user := range slices.Sorted(maps.Keys(m.records)) {
		r, who := m.records[user], subjectAt(user)
		grants, holder := slices.Clone(r.losses), who.LoggedIn()
		if r.External {
			holder = who
		}
		for _, g := range m.policy.GrantsIn(m.counted(who), holder) {
			if g.Role != nil {
				held := m.policy.Seen(g.Binding)
				held.Binding = held.Binding.For(who)
				grants = append(grants, loss{Expected: held})
			}
		}
		usual := platformGrants
		if r.BuiltIn {
			usual = builtInGrants // On most versions, the stock policy has the same grants.
		} else if r.External && !who.IsPerson() {
			usual = externalGrants
		}
		own := map[int][]loss{usual: nil}
		for _, g := range grants {
			rank := usual
			if !r.Vouched && !m.trusted.Has(g.Binding.Namespace) {
				rank = tenantGrants
			} else if r.isOpen(g, who) {
				rank = openLosses
			}
			own[rank] = append(own[rank], g)
		}
		for rank, grants := range own {
			parts = append(parts, part{rank: rank, user: user, grants: grants})
		}
	}
	for _, e := range m.orphaned {
		if m.trusted.Has(e.Binding.Namespace) {
			parts = append(parts, part{rank: orphanedRoles, grants: []loss{{Expected: e}}})
		}
	}
	for _, e := range m.Episodes {
		p := part{rank: endedEpisodes, episodes: []lifecycle.Episode{e}}
		// A tenant can make a target long, so long targets get the lowest rank.
		if r := m.records[e.User]; (r != nil && !r.Vouched) || len(e.Target) > maxTarget {
			p.rank = tenantEpisodes
		} else if e.End.IsZero() {
			p.rank = openEpisodes
		}
		parts = append(parts, p)
	}
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(a.rank, b.rank) })
	return parts
}

// isOpen reports whether l is a lost grant that may still be reported as a problem.
func (r *record) isOpen(l loss, who rbac.Subject) bool {
	mayBeQuiet := l.PastWarnFor || l.Upgraded || l.Intended || l.Binding.IsWideFor(who)
	return !l.Lost.IsZero() && (l.CausedHarm || !mayBeQuiet || !r.HarmedSince.IsZero())
}

func (m State) stateOf(cluster string, parts []part) storedState {
	s := storedState{StoredHeader: report.StoredHeader{Kind: stateKind, Version: stateVersion}, Cluster: cluster}
	s.Had = slices.SortedFunc(maps.Keys(m.had), rbac.Ref.Compare)
	// These hold indexes in s. Roles are looked up by pointer first, which saves marshaling them again.
	roles, rolesByJSON := map[*rbac.Role]int{}, map[string]int{}
	bindings, accounts := map[string]int{}, map[string]int{}
	indexOf := func(role *rbac.Role) int {
		if _, known := roles[role]; !known {
			roles[role] = intern(&s.Roles, rolesByJSON, role)
		}
		return roles[role]
	}
	for _, p := range parts {
		s.Episodes = append(s.Episodes, p.episodes...)
		list := &s.Orphaned
		if p.user != "" {
			if _, known := accounts[p.user]; !known {
				accounts[p.user] = len(s.Accounts)
				s.Accounts = append(s.Accounts, m.records[p.user].stored(p.user))
			}
			list = &s.Accounts[accounts[p.user]].Grants
		}
		for _, g := range p.grants {
			binding := storedBinding{Ref: g.Binding.Ref, Meta: g.Binding.Meta, Role: indexOf(g.Role)}
			for _, role := range g.Parts {
				binding.Parts = append(binding.Parts, indexOf(role))
			}
			grant := storedGrant{
				Binding: intern(&s.Bindings, bindings, binding),
				ByName:  p.user != "" && len(g.Binding.Users) > 0,
				Groups:  g.Binding.Groups, Lost: g.Lost, lossState: g.lossState,
			}
			if p.user == "" {
				grant.Users = g.Binding.Users
			}
			*list = append(*list, grant)
		}
	}
	return s
}

func (r *record) stored(key string) storedAccount {
	who := subjectAt(key)
	account := storedAccount{User: who.User, Group: cmp.Or(who.Groups...), accountState: r.accountState}
	if len(r.losses) > 0 {
		account.RollOuts = r.rollOuts
	}
	return account
}

// intern returns the index of item in list, and appends item if it is new. at maps each item's JSON to its
// index.
func intern[T any](list *[]T, at map[string]int, item T) int {
	text, _ := json.Marshal(item) // These types always marshal.
	if _, known := at[string(text)]; !known {
		at[string(text)], *list = len(*list), append(*list, item)
	}
	return at[string(text)]
}

var errDamaged = errors.New("it is damaged: a grant lacks its binding or role")

// Decode reads a State in the current or any earlier format. The state must belong to the cluster with this
// UID.
func Decode(r io.Reader, cluster string) (State, error) {
	var plain bytes.Buffer
	var head struct {
		report.StoredHeader
		Cluster string `json:"cluster"`
	}
	newest := report.StoredHeader{Kind: stateKind, Version: stateVersion}
	if err := report.DecodeStored(io.TeeReader(r, &plain), newest, maxStateSize, &head); err != nil {
		return State{}, err
	}
	if head.Cluster != cluster {
		return State{}, fmt.Errorf("it is that of another cluster, whose kube-system has UID %.40q", head.Cluster)
	}
	var s storedState
	var err error
	if head.Version == 1 {
		s, err = fromFormat1(plain.Bytes())
	} else {
		err = json.Unmarshal(plain.Bytes(), &s)
	}
	if err != nil {
		return State{}, fmt.Errorf("a damaged state file: %w", err)
	}
	return s.expand()
}

// expand resolves the indexes in s.
func (s storedState) expand() (State, error) {
	var grants []rbac.Expected
	for _, b := range s.Bindings {
		var roles []*rbac.Role
		for _, i := range append([]int{b.Role}, b.Parts...) {
			if i < 0 || i >= len(s.Roles) || s.Roles[i] == nil {
				return State{}, errDamaged
			}
			roles = append(roles, s.Roles[i])
		}
		binding := &rbac.Binding{Ref: b.Ref, Meta: b.Meta, Role: roles[0].Ref}
		e := rbac.Expected{Grant: rbac.Grant{Binding: binding, Role: roles[0]}, Evidence: report.Seen}
		if len(roles) > 1 {
			e.Parts = roles[1:]
		}
		grants = append(grants, e)
	}
	var err error
	resolve := func(g storedGrant, user string) *rbac.Expected {
		if g.Binding < 0 || g.Binding >= len(grants) {
			err = errDamaged
			return nil
		}
		e, binding := grants[g.Binding], *grants[g.Binding].Binding
		binding.Groups = g.Groups
		switch {
		case user == "":
			binding.Users = g.Users
		case g.ByName:
			binding.Users = []string{user}
		}
		e.Binding, e.Lost = &binding, instant(g.Lost)
		return &e
	}
	m := State{History: History{records: map[string]*record{}, had: map[rbac.Ref]bool{}}, Episodes: s.Episodes}
	var held []*rbac.Expected
	for _, account := range s.Accounts {
		r := &record{accountState: account.accountState, rollOuts: account.RollOuts}
		key := keyOf(rbac.Subject{User: account.User, Groups: []string{account.Group}})
		for _, g := range account.Grants {
			if e := resolve(g, account.User); err != nil {
				return State{}, err
			} else if g.Lost.IsZero() {
				held = append(held, e)
			} else {
				r.losses = append(r.losses, loss{e, g.lossState})
			}
		}
		sortByTime(r.losses)
		m.records[key] = r
	}
	for _, g := range s.Orphaned {
		m.orphaned = append(m.orphaned, resolve(g, ""))
	}
	if err != nil {
		return State{}, err
	}
	for _, ref := range s.Had {
		m.had[ref] = true
	}
	m.policy = rbac.PolicyOf(held)
	return m, nil
}
