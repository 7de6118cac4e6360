package notify

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/wneessen/go-mail"

	"github.com/heddle-scheduler/heddle/messages"
)

func sendMail(
	ctx context.Context, settings *messages.SMTPSettings, tlsConfig *tls.Config, recipient messages.MailAddress, p *payload,
) error {
	message, err := buildMail(settings, recipient, p)
	if err != nil {
		return rejection{error: err, isPermanent: true}
	}
	mailClient, err := newMailClient(ctx, settings, tlsConfig)
	if err != nil {
		return err
	}
	// A failure to connect or to authenticate is transient, so that an admin's correction delivers the message.
	connection, err := mailClient.DialToSMTPClientWithContext(ctx)
	if err != nil {
		return fmt.Errorf("cannot open a session with the mail server: %w", err)
	}
	// The server has accepted or rejected the message before QUIT, so that command's result is irrelevant.
	defer func() { _ = mailClient.CloseWithSMTPClient(connection) }()
	err = mailClient.SendWithSMTPClient(connection, message)
	if err == nil || message.IsDelivered() {
		return nil
	}
	const authenticationRequired = 530
	sendErr, hasReply := errors.AsType[*mail.SendError](err)
	cause, _, _ := strings.Cut(err.Error(), ", affected ") // The remainder repeats the recipient and the id.
	return rejection{
		error:       errors.New(cause),
		isPermanent: hasReply && sendErr.ErrorCode()/100 == 5 && sendErr.ErrorCode() != authenticationRequired,
	}
}

// newMailClient returns a client whose connection is closed when ctx ends.
func newMailClient(ctx context.Context, settings *messages.SMTPSettings, tlsConfig *tls.Config) (*mail.Client, error) {
	host, _, err := net.SplitHostPort(settings.Address)
	if err != nil {
		return nil, err
	}
	tlsConfig.ServerName = host
	dial, policy := new(net.Dialer).DialContext, mail.NoTLS
	switch settings.TLSMode {
	case messages.TLSModeImplicit:
		dial = (&tls.Dialer{Config: tlsConfig}).DialContext
	case messages.TLSModeStartTLS:
		policy = mail.TLSMandatory
	}
	options := []mail.Option{
		mail.WithTLSConfig(tlsConfig), mail.WithTLSPolicy(policy), mail.WithTimeout(attemptTimeout), mail.WithoutNoop(),
		mail.WithDialContextFunc(func(dialContext context.Context, network, _ string) (net.Conn, error) {
			connection, err := dial(dialContext, network, settings.Address)
			if err == nil {
				context.AfterFunc(ctx, func() { connection.Close() })
			}
			return connection, err
		}),
	}
	if settings.Username != "" {
		options = append(options, mail.WithUsername(settings.Username), mail.WithPassword(settings.Password),
			mail.WithOpportunisticSMTPAuth(mail.SMTPAuthPlain, mail.SMTPAuthLogin))
	}
	return mail.NewClient(host, options...)
}

func buildMail(settings *messages.SMTPSettings, recipient messages.MailAddress, p *payload) (*mail.Msg, error) {
	message := mail.NewMsg(mail.WithNoDefaultUserAgent())
	if err := errors.Join(message.From(settings.From), message.To(string(recipient))); err != nil {
		return nil, err
	}
	sender := message.GetFrom()[0].Address
	message.SetMessageIDWithValue(p.ID + sender[strings.LastIndexByte(sender, '@'):])
	message.SetDateWithValue(p.Time)
	message.SetGenHeader("Auto-Submitted", "auto-generated") // RFC 3834 forbids automatic replies to such a message.
	summary := p.formatSummary(messages.Printable)
	// A mail reader would decode "=?" as the start of an RFC 2047 encoded word.
	message.Subject("[Heddle] " + strings.ReplaceAll(summary, "=?", "=\u2060?"))
	body := summary + "\n\n" + p.formatFields()
	if tail := p.formatLogTail(); tail != "" {
		body += fmt.Sprintf("\nOutput of task %d (`heddle logs %s` has more):\n\n%s\n", *p.Task, p.App, tail)
	}
	message.SetBodyString(mail.TypeTextPlain, body)
	return message, nil
}
