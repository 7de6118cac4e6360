package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/config/spec"
	"github.com/heddle-scheduler/heddle/messages"
)

const maxGroups = 100

func (s *Server) addTokenRoutes() {
	Handle(s, Route{Pattern: "POST /v1/tokens", Summary: "Create a user's token", Access: Admins}, s.createToken)
	Handle(s, Route{
		Pattern: "GET /v1/tokens", Summary: "List your tokens; an admin sees all", Access: CredentialOwners,
	}, s.listTokens)
	Handle(s, Route{
		Pattern: "DELETE /v1/tokens/{which}", Summary: "Revoke a token of yours, or all; an admin may revoke anyone's",
		Access: CredentialOwners,
	}, s.revokeTokens)
}

// hashToken returns the hash of token. A token has 130 random bits, so no salt or key stretching is required.
func hashToken(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

func (s *Server) createToken(
	ctx context.Context, caller *Caller, input *struct{ Body client.TokenRequest },
) (client.Token, error) {
	identity := messages.Caller{
		User: messages.UserName(input.Body.User), Groups: spec.ConvertNames[messages.GroupName](input.Body.Groups),
		IsAdmin: input.Body.Admin,
	}
	err := messages.CheckName("user", identity.User)
	for _, group := range identity.Groups {
		err = cmp.Or(err, messages.CheckName("group", group))
	}
	if err == nil && len(identity.Groups) > maxGroups {
		err = messages.Invalid("the token has %d groups, which exceeds the limit of %d",
			len(identity.Groups), maxGroups)
	}
	if err != nil {
		return client.Token{}, err
	}
	token := messages.UserToken{
		ID: "tok-" + strings.ToLower(rand.Text()[:10]), Caller: identity, CreationTime: messages.TimeOf(time.Now()),
		RequestingUser: caller.User,
	}
	if lifetime := cmp.Or(input.Body.Lifetime, client.DefaultTokenLifetime); lifetime != client.Never {
		token.ExpiryTime = token.CreationTime.Add(time.Duration(lifetime))
	}
	clientToken := convertToken(&token)
	clientToken.Secret = userPrefix + token.ID + "." + rand.Text()
	token.Hash = hashToken(clientToken.Secret)
	_, err = s.SendCommand(ctx, messages.UserTokenStore, &token)
	return clientToken, err
}

func (s *Server) listTokens(ctx context.Context, caller *Caller, _ *NoInput) ([]client.Token, error) {
	request := &messages.ListUserTokens{User: caller.User}
	if caller.IsAdmin {
		request.User = ""
	}
	return convertTokens(Ask[*messages.UserTokens](ctx, s, messages.UserTokenStore, request))
}

type revokeInput struct {
	IDOrUser string `path:"which" maxLength:"200" doc:"A token ID, or a user name to revoke all of that user's tokens."`
}

func (s *Server) revokeTokens(ctx context.Context, caller *Caller, input *revokeInput) ([]client.Token, error) {
	request := &messages.RevokeUserTokens{Caller: caller.Caller, IDOrUser: input.IDOrUser}
	return convertTokens(AskOnce[*messages.UserTokens](ctx, s, messages.UserTokenStore, request))
}

// getUserGroups returns the groups of user's newest unexpired token.
func (s *Server) getUserGroups(ctx context.Context, user messages.UserName) ([]messages.GroupName, error) {
	tokens, err := convertTokens(
		Ask[*messages.UserTokens](ctx, s, messages.UserTokenStore, &messages.ListUserTokens{User: user}),
	)
	for _, token := range slices.Backward(tokens) {
		if !token.Expired {
			return spec.ConvertNames[messages.GroupName](token.Groups), nil
		}
	}
	return nil, err
}

func convertTokens(list *messages.UserTokens, err error) ([]client.Token, error) {
	if err != nil {
		return nil, err
	}
	return mapSlice(list.Tokens, convertToken), nil
}

func convertToken(t *messages.UserToken) client.Token {
	return client.Token{
		ID: t.ID, User: string(t.Caller.User), Groups: spec.ConvertNames[string](t.Caller.Groups), Admin: t.Caller.IsAdmin,
		Created: t.CreationTime.Std(), By: string(t.RequestingUser), Expires: ConvertTime(t.ExpiryTime),
		Expired: t.ExpiryTime != 0 && t.ExpiryTime.Std().Before(time.Now()),
	}
}
