package receivers

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/http/httptest"
	"net/mail"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"

	"github.com/heddle-scheduler/heddle/messages"
	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// The credentials that a MailServer requires.
const (
	Username = "heddle"
	Password = "s3cret-password"
)

// Mail is an accepted message, with its subject and body decoded.
type Mail struct {
	Recipients    []string
	Header        mail.Header
	Subject, Body string
	IsEncrypted   bool
}

// MailServer is an SMTP server that requires authentication, and forwards nothing. It rejects the local part "unknown"
// permanently, and "full" temporarily.
type MailServer struct {
	inbox[Mail]
	Address string
	// CAFile contains the server's certificate.
	CAFile string
}

// StartMailServer starts a server that offers the encryption of tlsMode.
func StartMailServer(t testing.TB, tlsMode messages.TLSMode) *MailServer {
	// This server only supplies its certificate, which is valid for 127.0.0.1.
	certificateSource := httptest.NewTLSServer(nil)
	certificateSource.Close()
	tlsConfig := &tls.Config{Certificates: certificateSource.TLS.Certificates}
	listener := testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	m := &MailServer{inbox: inbox[Mail]{t: t}, Address: listener.Addr().String(), CAFile: filepath.Join(t.TempDir(), "ca.pem")}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateSource.Certificate().Raw})
	testutil.RequireNoError(t, os.WriteFile(m.CAFile, certificate, 0o644))
	server := smtp.NewServer(smtp.BackendFunc(func(connection *smtp.Conn) (smtp.Session, error) {
		return &session{server: m, connection: connection}, nil
	}))
	server.AllowInsecureAuth, server.ErrorLog = true, log.New(io.Discard, "", 0)
	switch tlsMode {
	case messages.TLSModeImplicit:
		listener = tls.NewListener(listener, tlsConfig)
	case messages.TLSModeStartTLS:
		server.TLSConfig = tlsConfig
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		server.Close()
		listener.Close()
	})
	return m
}

// session implements smtp.AuthSession.
type session struct {
	server          *MailServer
	connection      *smtp.Conn
	isAuthenticated bool
	recipients      []string
}

func (s *session) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *session) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, username, password string) error {
		s.isAuthenticated = username == Username && password == Password
		if !s.isAuthenticated {
			return smtp.ErrAuthFailed
		}
		return nil
	}), nil
}

func (s *session) Mail(string, *smtp.MailOptions) error {
	if !s.isAuthenticated {
		return &smtp.SMTPError{Code: 530, Message: "authentication required"}
	}
	return nil
}

func (s *session) Rcpt(address string, _ *smtp.RcptOptions) error {
	switch localPart, _, _ := strings.Cut(address, "@"); localPart {
	case "unknown":
		return &smtp.SMTPError{Code: 550, Message: "no such mailbox"}
	case "full":
		return &smtp.SMTPError{Code: 452, Message: "the mailbox is full"}
	}
	s.recipients = append(s.recipients, address)
	return nil
}

func (s *session) Data(reader io.Reader) error {
	message, err := mail.ReadMessage(reader)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(quotedprintable.NewReader(message.Body))
	if err != nil {
		return err
	}
	subject, err := new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject"))
	_, isEncrypted := s.connection.TLSConnectionState()
	s.server.addItem(Mail{
		Recipients: s.recipients, Header: message.Header, Subject: subject,
		Body: strings.ReplaceAll(string(body), "\r\n", "\n"), IsEncrypted: isEncrypted,
	})
	return err
}

func (s *session) Reset() { s.recipients = nil }

func (s *session) Logout() error { return nil }
