// Package guarantees runs the recipes of docs/guarantees.md. It has only tests.
//
// The page is their list: each cell of its tables is run for its protocol. A recipe's test provokes
// the failure that it guards against twice, and requires the harm without the recipe and none with it.
package guarantees
