package api

import (
	"context"
	"crypto/hmac"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/heddle-scheduler/heddle/messages"
)

// The prefixes of a DerivedCredential's identifier.
const (
	// userIdentifierPrefix precedes the hash of a user's token, in hexadecimal.
	userIdentifierPrefix = "user."
	// adminIdentifierPrefix precedes the user name of admin.json.
	adminIdentifierPrefix  = "admin."
	masterIdentifierPrefix = "master."
	masterIdentifierFormat = masterIdentifierPrefix + "%d.%d"
	// derivedClaimPrefix separates the claims that yield passwords from those of tokens.
	derivedClaimPrefix = "heddle-derived."
)

// DerivedCredential represents a token in a challenge-response protocol, for which the server must be able to compute
// the password from the identifier. The identifier is not secret. The credential is valid while its token is.
type DerivedCredential struct{ Identifier, Password string }

var errUnknownCredential = newUnauthenticatedError(
	"the token is unknown to this cluster: it was revoked or altered, or is from another cluster; " +
		"run `heddle yarn-env` for a new one",
)

// DeriveCredential returns the credential for the token with which caller, a user, has authenticated. The token cannot
// be computed from the credential.
func (s *Server) DeriveCredential(caller *Caller) (DerivedCredential, error) {
	var identifier string
	switch {
	case strings.HasPrefix(caller.token, userPrefix):
		identifier = userIdentifierPrefix + hex.EncodeToString(hashToken(caller.token))
	case strings.HasPrefix(caller.token, adminPrefix):
		identifier = adminIdentifierPrefix + string(caller.User)
	default:
		return DerivedCredential{}, messages.Fail(messages.CodeForbidden,
			"a credential can be derived only from a user's token or that of admin.json")
	}
	password, err := s.DerivePassword(identifier)
	return DerivedCredential{Identifier: identifier, Password: password}, err
}

// DeriveMasterCredential returns the credential of an attempt's master. Its password is the master's token.
func (s *Server) DeriveMasterCredential(app messages.AppID, attempt messages.Attempt) DerivedCredential {
	return DerivedCredential{
		Identifier: fmt.Sprintf(masterIdentifierFormat, uint64(app), attempt),
		Password:   NewMasterTokenSigner(s.Secret)(app, attempt),
	}
}

// IsDerivedIdentifier reports whether identifier has the form of a DerivedCredential's.
func IsDerivedIdentifier(identifier string) bool {
	return strings.HasPrefix(identifier, userIdentifierPrefix) || strings.HasPrefix(identifier, adminIdentifierPrefix) ||
		strings.HasPrefix(identifier, masterIdentifierPrefix)
}

// DerivePassword returns the password of the credential with identifier. It does not check for revocation or expiry.
func (s *Server) DerivePassword(identifier string) (string, error) {
	switch {
	case strings.HasPrefix(identifier, userIdentifierPrefix):
		return computeSignature(s.Secret, derivedClaimPrefix+identifier), nil
	case strings.HasPrefix(identifier, adminIdentifierPrefix):
		return computeSignature(s.AdminSecret(), derivedClaimPrefix+identifier), nil
	}
	var app messages.AppID
	var attempt messages.Attempt
	_, err := fmt.Sscanf(identifier, masterIdentifierFormat, &app, &attempt)
	// Sscanf accepts leading zeros and trailing text, but each master has exactly one identifier.
	if credential := s.DeriveMasterCredential(app, attempt); err == nil && credential.Identifier == identifier {
		return credential.Password, nil
	}
	return "", errUnknownCredential
}

// AuthenticateCredential verifies credential and the token that it represents, and returns the token's caller.
func (s *Server) AuthenticateCredential(ctx context.Context, credential DerivedCredential) (*Caller, error) {
	password, err := s.DerivePassword(credential.Identifier)
	if err != nil || !hmac.Equal([]byte(password), []byte(credential.Password)) {
		return nil, errUnknownCredential
	}
	if name, isAdmin := strings.CutPrefix(credential.Identifier, adminIdentifierPrefix); isAdmin {
		return &Caller{Caller: messages.Caller{User: messages.UserName(name), IsAdmin: true}, credential: credential}, nil
	}
	if hashText, isUser := strings.CutPrefix(credential.Identifier, userIdentifierPrefix); isUser {
		hash, err := hex.DecodeString(hashText)
		if err != nil {
			return nil, errUnknownCredential
		}
		return s.authenticateUser(ctx, hash, Caller{credential: credential})
	}
	return s.Authenticate(ctx, password)
}
