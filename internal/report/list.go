package report

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// maxListed keeps a message about a whole trust store, or a whole role, readable.
const maxListed = 5

// List describes the first few of items, and counts the rest.
func List[T any](items []T, describe func(T) string) string {
	var parts []string
	for _, item := range items[:min(len(items), maxListed)] {
		parts = append(parts, describe(item))
	}
	if rest := len(items) - len(parts); rest > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", rest))
	}
	return strings.Join(parts, ", ")
}

// Join is List for items that are text already.
func Join(items []string) string {
	return List(items, func(item string) string { return item })
}

// Count returns "1 request" or "2 requests".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Minute formats t in UTC to the minute, which is enough for a certificate or a signing request.
func Minute(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

// Second formats t in UTC to the second, for a time that may be looked up in a log.
func Second(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// Filter returns the items to keep, in a new slice.
func Filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// Every reports whether ok is true for all items. It is true if there are none.
func Every[T any](items []T, ok func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !ok(item) })
}

// GroupBy splits items by key. Groups and their members keep their order.
func GroupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, found := index[k]; !found {
			index[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}

// Prefer returns items with those that are preferred first, and otherwise in their order.
func Prefer[T any](items []T, isPreferred func(T) bool) []T {
	var first, rest []T
	for _, item := range items {
		if isPreferred(item) {
			first = append(first, item)
		} else {
			rest = append(rest, item)
		}
	}
	return append(first, rest...)
}

// Distinct keeps, in place, one item for each key: the first, unless a later one outranks it.
func Distinct[T any, K comparable](items []T, key func(T) K, outranks func(a, b T) bool) []T {
	kept, at := items[:0], make(map[K]int, len(items))
	for _, item := range items {
		if i, seen := at[key(item)]; !seen {
			at[key(item)], kept = len(kept), append(kept, item)
		} else if outranks != nil && outranks(item, kept[i]) {
			kept[i] = item
		}
	}
	return kept
}
