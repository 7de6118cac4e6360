package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/heddle-scheduler/heddle/messages"
)

const (
	maxChannels = 1000
	// implicitTLSPort is the port of mail submission over TLS; see RFC 8314.
	implicitTLSPort = "465"
)

func bindChannels(field *[]messages.Channel) binding {
	list := bindList(field, bindChannel)
	return funcBinding{
		func(node *yaml.Node) error {
			if err := list.decode(node); err != nil {
				return err
			}
			if len(*field) > maxChannels {
				return fmt.Errorf("the list has %d channels; the limit is %d", len(*field), maxChannels)
			}
			for index, channel := range *field {
				if findChannel((*field)[:index], channel.Name) != nil {
					return fmt.Errorf("two channels are named %q; rename one", channel.Name)
				}
			}
			return nil
		},
		list.encode,
	}
}

// findChannel returns the entry of channels that has exactly this name, or nil.
func findChannel(channels []messages.Channel, name messages.ChannelName) *messages.Channel {
	if index := slices.IndexFunc(channels, func(c messages.Channel) bool { return c.Name == name }); index >= 0 {
		return &channels[index]
	}
	return nil
}

func getChannelSettings(c *messages.Channel) section {
	return section{
		{"name", bindName(&c.Name, func(name messages.ChannelName) error { return messages.CheckName("channel", name) })},
		{"webhook", bindName(&c.WebhookURL, checkWebhookURL)},
		{"smtp", bindSMTP(&c.SMTP)},
		{"ca_file", bindName(&c.CAFile, func(filePath string) error {
			return errorIf(!path.IsAbs(filePath), "%q is not an absolute path", filePath)
		})},
	}
}

func bindChannel(c *messages.Channel) binding {
	settings := requireKey("name", bindSparseSection(getChannelSettings(c), getChannelSettings(&messages.Channel{})))
	return funcBinding{
		func(node *yaml.Node) error {
			if err := settings.decode(node); err != nil {
				return err
			}
			return errorIf((c.WebhookURL == "") == (c.SMTP == nil), "channel %q requires exactly one of webhook and smtp",
				c.Name)
		},
		settings.encode,
	}
}

// checkWebhookURL omits the URL from its error, because the URL is a secret.
func checkWebhookURL(urlText string) error {
	parsedURL, err := url.Parse(urlText)
	isValid := err == nil && (parsedURL.Scheme == "https" || parsedURL.Scheme == "http") && parsedURL.Hostname() != ""
	return errorIf(!isValid && urlText != hiddenSecret, "the value is not an https:// or http:// URL")
}

func getSMTPSettings(s *messages.SMTPSettings) section {
	return section{
		{"address", bindName(&s.Address, checkServerAddress)},
		{"from", bindName(&s.From, func(from string) error {
			_, err := mail.ParseAddress(from)
			return errorIf(err != nil, "%q is not a mail address, such as heddle@example.com", from)
		})},
		{"tls", bindEnum(&s.TLSMode, messages.TLSModeStartTLS, messages.TLSModeImplicit, messages.TLSModeNone)},
		{"username", bindName(&s.Username, func(name string) error { return messages.CheckText("username", name) })},
		{"password", bindName(&s.Password, func(string) error { return nil })},
		{"domains", bindList(&s.Domains, func(domain *string) binding { return bindScalar(domain, parseDomain, toString) })},
	}
}

func checkServerAddress(address string) error {
	host, portText, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(portText, 10, 16)
	return errorIf(host == "" || err != nil || port == 0, "%q is not HOST:PORT, such as smtp.example.com:587", address)
}

func parseDomain(domain string) (string, error) {
	isValid := domain == messages.AnyDomain || messages.MailAddress("user@"+domain).Check() == nil
	return strings.ToLower(domain), errorIf(!isValid, "%q is neither a domain, such as example.com, nor \"*\"", domain)
}

func bindSMTP(field **messages.SMTPSettings) binding {
	return funcBinding{
		func(node *yaml.Node) error {
			*field = &messages.SMTPSettings{}
			if err := requireKey("address", requireKey("from", getSMTPSettings(*field))).decode(node); err != nil {
				return err
			}
			return completeSMTPSettings(*field)
		},
		func() *yaml.Node {
			if *field == nil {
				return newMap()
			}
			return getSMTPSettings(*field).encodeDiff(getSMTPSettings(&messages.SMTPSettings{}))
		},
	}
}

// completeSMTPSettings sets the defaults of s, whose address and sender are valid, and checks its credentials.
func completeSMTPSettings(s *messages.SMTPSettings) (err error) {
	host, port, _ := net.SplitHostPort(s.Address)
	hostAddress, _ := netip.ParseAddr(host)
	isLoopback := host == "localhost" || hostAddress.IsLoopback()
	switch {
	case port == implicitTLSPort:
		s.TLSMode = cmp.Or(s.TLSMode, messages.TLSModeImplicit)
	case isLoopback:
		s.TLSMode = cmp.Or(s.TLSMode, messages.TLSModeNone)
	default:
		s.TLSMode = cmp.Or(s.TLSMode, messages.TLSModeStartTLS)
	}
	if len(s.Domains) == 0 {
		sender, _ := mail.ParseAddress(s.From)
		s.Domains = []string{""}
		s.Domains[0], err = parseDomain(sender.Address[strings.LastIndexByte(sender.Address, '@')+1:])
	}
	switch {
	case (s.Username == "") != (s.Password == ""):
		return errors.New("username and password require each other")
	case s.Password != "" && s.TLSMode == messages.TLSModeNone && !isLoopback:
		return fmt.Errorf("tls is none, so the password would reach %s unencrypted; use starttls or tls", host)
	}
	return err
}
