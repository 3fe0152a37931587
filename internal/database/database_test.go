package database

import "testing"

// Errors name the host, the user and the database.
func TestAPasswordWithAnAtSignStaysInItsField(t *testing.T) {
	for address, password := range map[string]string{
		"postgres://app:p@ss@127.0.0.1/shop": "p@ss", "postgres://app:@a@b@@127.0.0.1/shop": "@a@b@", "postgres://app:p%40ss@127.0.0.1/shop": "p@ss",
	} {
		config, err := postgresConfig(address)
		if err != nil {
			t.Fatal(err)
		} else if config.Host != "127.0.0.1" || config.User != "app" || config.Password != password || config.Database != "shop" {
			t.Errorf("%s has the host %q and the password %q", address, config.Host, config.Password)
		}
	}
}
