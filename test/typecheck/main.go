// Typecheck reports whether packages and their tests would compile for another system, as in
//
//	go run ./test/typecheck -os darwin -arch arm64 ./...
//
// go vet tells the same, but takes minutes, since it first compiles every dependency for that system.
package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	system, arch := flag.String("os", "darwin", "GOOS"), flag.String("arch", "arm64", "GOARCH")
	tags := flag.String("tags", "", "build tags")
	flag.Parse()
	if err := check(*system, *arch, *tags, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "typecheck:", err)
		os.Exit(1)
	}
}

func check(system, arch, tags string, patterns []string) error {
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	named, err := packages.Load(&packages.Config{
		Mode: packages.LoadAllSyntax, Tests: true, BuildFlags: []string{"-tags=" + tags},
		Env: append(os.Environ(), "GOOS="+system, "GOARCH="+arch),
		ParseFile: func(files *token.FileSet, name string, source []byte) (*ast.File, error) {
			file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
			if err == nil && !strings.HasPrefix(name, root) && strings.HasSuffix(name, ".go") { // a generated test main has no suffix
				dropBodies(file)
			}
			return file, err
		},
	}, patterns...)
	if err != nil {
		return err
	}
	failures := 0
	for _, p := range named { // a dependency without its bodies has errors that mean nothing
		for _, failure := range p.Errors {
			fmt.Fprintln(os.Stderr, failure)
			failures++
		}
	}
	if failures > 0 {
		return fmt.Errorf("%d errors for %s/%s", failures, system, arch)
	}
	return nil
}

func dropBodies(file *ast.File) {
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok {
			function.Body = nil
		}
	}
}
