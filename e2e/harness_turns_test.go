//go:build e2e

package e2e

import (
	"flag"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
)

// go test starts parallel tests in no fixed order, and a long one that starts
// last holds up the whole run. So make lets them all start, and they take turns here.

var clusters = flag.Int("clusters", 2*runtime.GOMAXPROCS(0)+1, "how many scenarios may have a control plane at once, besides those that mostly wait")

// mostlyWaiting are the scenarios that take long and use little CPU. They start at once.
var mostlyWaiting = []string{
	"TestEachKindOfOutagePagesOnce",
	"TestFaultsOfTheControlPlane",
}

// longest get the first turns.
var longest = []string{
	"TestAddons", "TestAPIServersAndCARotation", "TestChart", "TestCredentialOutagesInTheAPI", "TestDistributions",
	"TestFaultsOnTheWay", "TestFromThePageToTheRepair", "TestKubeadmFixes", "TestNodeCredentials",
	"TestOneCauseIsOneProblem", "TestOurOwnTroubles", "TestPreflight", "TestRealPrograms", "TestRefusalsAreRead",
	"TestStockClusters", "TestTheChartsPodsRun", "TestTheHistoryLivesInTheCluster", "TestWhyItIsDenied", "TestWorkloads",
}

var turns = sync.OnceValue(func() chan struct{} { return make(chan struct{}, max(1, *clusters)) })

// takeTurn waits until t may start a control plane. Its turn lasts until it ends.
func takeTurn(t *testing.T) {
	if slices.Contains(mostlyWaiting, t.Name()) {
		return
	}
	if !slices.Contains(longest, t.Name()) {
		time.Sleep(500 * time.Millisecond) // Turns are given in the order of asking.
	}
	turns() <- struct{}{}
	t.Cleanup(func() { <-turns() })
}
