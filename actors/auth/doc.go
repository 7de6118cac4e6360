// Package auth implements the actors that store user tokens, node credentials and browser sessions. It is internal.
package auth
