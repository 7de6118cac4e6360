package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/heddle-scheduler/heddle/cluster/client"
)

func newTokenCreateCommand() *cobra.Command {
	var request client.TokenRequest
	var outputPath string
	lifetime := time.Duration(client.DefaultTokenLifetime)
	cmd := &cobra.Command{
		Use: "create USER --out FILE", Short: "Write a context file for a user, and print the token's ID", Args: validateArguments,
		Example: "  heddle token create alice --group data --out alice.json\n  heddle token create ci --expires 30d --out ci.json",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			request.User, request.Lifetime = args[0], client.Duration(lifetime)
			if lifetime == 0 {
				return newUsageErrorf("--expires is zero; use a positive duration, or never")
			}
			existingContext, loadErr := client.LoadContext(outputPath)
			isCurrentContext := loadErr == nil && existingContext.Token == c.Context().Token
			if outputPath == "" || isCurrentContext {
				return newUsageErrorf("--out is %q; it must name a file other than the current context file",
					outputPath)
			}
			token, err := c.CreateToken(cmd.Context(), request)
			if err != nil {
				return err
			}
			userContext := c.Context()
			userContext.Token, token.Secret = token.Secret, ""
			if err := userContext.Save(outputPath); err != nil {
				_, revokeErr := c.RevokeTokens(cmd.Context(), token.ID)
				return errors.Join(fmt.Errorf("cannot write the context file: %w", err), revokeErr)
			}
			printNoticef(cmd, "wrote %s, which expires %s; share it only with %s, for `heddle login FILE`",
				outputPath, formatExpiry(token), token.User)
			return printResult(cmd, token, func(t *table) { t.writeRow(token.ID) })
		}),
	}
	cmd.Flags().StringSliceVar(&request.Groups, "group", nil, "a `GROUP` of the user; the first is the primary one (repeatable)")
	cmd.Flags().BoolVar(&request.Admin, "admin", false, "grant all permissions, including running tasks as root")
	cmd.Flags().StringVar(&outputPath, "out", "", "the context `FILE` to write, with mode 0600")
	addDurationFlag(cmd, &lifetime, "expires", "the token's lifetime, or never")
	_ = cmd.MarkFlagRequired("out") // MarkFlagRequired fails only for an undefined flag.
	return cmd
}

func formatExpiry(token client.Token) string {
	if token.Expired {
		return formatCell(token.Expires) + " (expired)"
	}
	return cmp.Or(formatCell(token.Expires), "never")
}

func printTokens(cmd *cobra.Command, tokens []client.Token, err error) error {
	if err != nil {
		return err
	}
	return printList(cmd, tokens, "ID USER GROUPS ADMIN CREATED BY EXPIRES", func(t client.Token) []any {
		return []any{t.ID, t.User, t.Groups, formatNonZeroValue(t.Admin), t.Created, t.By, formatExpiry(t)}
	})
}

func newTokenListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List your tokens; an admin sees all tokens", Args: cobra.NoArgs,
		Example: "  heddle token list",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			tokens, err := c.Tokens(cmd.Context())
			return printTokens(cmd, tokens, err)
		}),
	}
}

func newTokenRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke TOKEN-ID|USER", Short: "Revoke a token, or all of a user's tokens; their jobs and triggers continue",
		Args:    validateArguments,
		Example: "  heddle token revoke tok-k3x7q2mz4a\n  heddle token revoke alice",
		RunE: withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			tokens, err := c.RevokeTokens(cmd.Context(), args[0])
			return printTokens(cmd, tokens, err)
		}),
	}
}

func newLoginCommand() *cobra.Command {
	return &cobra.Command{
		Use: "login FILE", Short: "Set a context file as your default", Args: validateArguments, Example: "  heddle login alice.json",
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return newUsageErrorf("FILE is empty; specify a context file")
			}
			c, err := client.Open(args[0])
			if err != nil {
				return err
			}
			defer c.Close()
			status, err := c.Status(cmd.Context())
			if err != nil && client.CodeOf(err) != client.CodeUnavailable {
				return err
			}
			if err := c.Context().Save(client.DefaultContextPath()); err != nil {
				return err
			}
			if err != nil {
				printNoticef(cmd, "warning: the file is now your default, but its token could not be verified: %v", err)
			} else {
				printNoticef(cmd, "you are now %s on %s", status.User, status.Leader)
			}
			if overridePath := os.Getenv(client.ContextVariable); overridePath != "" {
				printNoticef(cmd, "warning: %s names %s, which takes precedence; unset it", client.ContextVariable, overridePath)
			}
			return nil
		},
	}
}

func newLogoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout", Short: "Delete your default context; its token stays valid", Args: cobra.NoArgs,
		Example: "  heddle logout",
		RunE: func(*cobra.Command, []string) error {
			if err := os.Remove(client.DefaultContextPath()); !errors.Is(err, os.ErrNotExist) {
				return err
			}
			return nil
		},
	}
}
