package opcua

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"
	"github.com/gopcua/opcua/uasc"
)

// A client is a channel to a server that has been verified, and the session on it.
type client struct {
	*channel
	config     *Config
	own, user  identity // each is zero if it is not used
	serverCert []byte
	policy     *ua.UserTokenPolicy
	namespaces []string
}

// A ticket is what it takes to activate a session, also on another connection.
type ticket struct {
	Token []byte // an encoded node id
	Nonce []byte // the server's last
}

// dial opens a channel as the config asks. It always goes to the config's URL, since servers
// often advertise a name that only they know.
func dial(ctx context.Context, cfg *Config) (_ *client, err error) {
	c := &client{config: cfg}
	settings := uasc.Config{SecurityPolicyURI: ua.SecurityPolicyURINone, SecurityMode: ua.MessageSecurityModeNone, RequestTimeout: cfg.timeout()}
	if cfg.UserCert != "" {
		c.user, err = readIdentity(cfg.UserCert, cfg.UserKey)
		if err != nil {
			return nil, err
		}
		settings.UserKey = c.user.key
	}
	c.channel, err = openChannel(ctx, cfg.URL, settings)
	if err != nil {
		return nil, err
	}
	endpoint, err := c.discover(ctx)
	if err == nil && !cfg.secure() {
		return c, nil
	}
	c.close()
	if err != nil {
		return nil, err
	}
	c.own, err = readIdentity(cfg.Cert, cfg.Key)
	if err != nil {
		return nil, err
	}
	settings.SecurityPolicyURI, settings.SecurityMode = endpoint.SecurityPolicyURI, endpoint.SecurityMode
	settings.Certificate, settings.LocalKey = slices.Clip(c.own.leaf.Raw), c.own.key
	settings.RemoteCertificate, settings.Thumbprint = c.serverCert, uapolicy.Thumbprint(c.serverCert)
	c.channel, err = openChannel(ctx, cfg.URL, settings)
	if err != nil {
		return nil, fmt.Errorf("opening a secure channel: %w", err)
	}
	return c, nil
}

func (c *client) discover(ctx context.Context) (*ua.EndpointDescription, error) {
	listed, err := call[*ua.GetEndpointsResponse](ctx, c.channel, &ua.GetEndpointsRequest{EndpointURL: c.config.URL})
	if err != nil {
		return nil, err
	}
	endpoint, err := c.config.choose(listed.Endpoints)
	if err != nil {
		return nil, err
	}
	if offered, err := uapolicy.ParseCertificate(endpoint.ServerCertificate); err == nil {
		c.serverCert = offered.Raw
	}
	if c.config.Trust != "" {
		host := (&url.URL{Host: c.config.host()}).Hostname()
		if err := c.config.verify(endpoint.ServerCertificate, host); err != nil {
			return nil, err
		}
	}
	c.policy, err = c.config.tokenPolicy(endpoint)
	return endpoint, err
}

// connect returns a client with a session that is not meant to outlive it. End it with leave.
func connect(ctx context.Context, cfg *Config) (*client, error) {
	c, err := dial(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if _, err := c.login(ctx, time.Minute); err != nil {
		c.leave()
		return nil, err
	}
	return c, nil
}

// leave ends the session, if it can, and hangs up.
func (c *client) leave() {
	if c.token != nil && c.alive.Err() == nil {
		_, _ = callWithin[*ua.CloseSessionResponse](context.Background(), c.channel, time.Second, &ua.CloseSessionRequest{DeleteSubscriptions: true})
	}
	c.close()
}

// login makes a session that the server keeps for so long after its last request.
func (c *client) login(ctx context.Context, keep time.Duration) (ticket, error) {
	request := &ua.CreateSessionRequest{
		ClientDescription: &ua.ApplicationDescription{
			ApplicationURI: "urn:sluice", ProductURI: "urn:sluice", ApplicationName: ua.NewLocalizedText("Sluice"), ApplicationType: ua.ApplicationTypeClient,
		},
		EndpointURL: c.config.URL, SessionName: "Sluice " + rand.Text()[:8], ClientNonce: make([]byte, 32),
		RequestedSessionTimeout: float64(keep.Milliseconds()), MaxResponseMessageSize: maxReply,
	}
	_, _ = rand.Read(request.ClientNonce) // it never fails
	if own := c.own.leaf; own != nil && len(own.URIs) > 0 {
		request.ClientCertificate, request.ClientDescription.ApplicationURI = own.Raw, own.URIs[0].String()
	}
	c.token = nil
	created, err := call[*ua.CreateSessionResponse](ctx, c.channel, request)
	if err != nil {
		return ticket{}, fmt.Errorf("making a session: %w", err)
	}
	if err := c.secure.VerifySessionSignature(c.serverCert, request.ClientNonce, created.ServerSignature.Signature); err != nil {
		return ticket{}, fmt.Errorf("the server does not have its certificate's key: %w", err)
	}
	t := ticket{Nonce: created.ServerNonce}
	t.Token, err = created.AuthenticationToken.Encode()
	if err != nil {
		return ticket{}, err
	}
	return c.activate(ctx, t)
}

// activate logs in to a session, and returns the ticket for the next time.
func (c *client) activate(ctx context.Context, t ticket) (_ ticket, err error) {
	certificate := slices.Clip(c.serverCert) // the library appends to it
	c.token = new(ua.NodeID)
	if _, err := c.token.Decode(t.Token); err != nil {
		return t, err
	}
	proof, userProof := new(ua.SignatureData), new(ua.SignatureData)
	proof.Signature, proof.Algorithm, err = c.secure.NewSessionSignature(certificate, t.Nonce)
	if err != nil {
		return t, err
	}
	var user any = &ua.AnonymousIdentityToken{PolicyID: c.policy.PolicyID}
	if c.config.Username != "" {
		named := &ua.UserNameIdentityToken{PolicyID: c.policy.PolicyID, UserName: c.config.Username}
		named.Password, named.EncryptionAlgorithm, err = c.secure.EncryptUserPassword(c.policy.SecurityPolicyURI, c.config.Password.Reveal(), certificate, t.Nonce)
		user = named
	} else if c.user.leaf != nil {
		userProof.Signature, userProof.Algorithm, err = c.secure.NewUserTokenSignature(c.policy.SecurityPolicyURI, certificate, t.Nonce)
		user = &ua.X509IdentityToken{PolicyID: c.policy.PolicyID, CertificateData: c.user.leaf.Raw}
	}
	if err != nil {
		return t, fmt.Errorf("protecting the login: %w", err)
	}
	activated, err := call[*ua.ActivateSessionResponse](ctx, c.channel, &ua.ActivateSessionRequest{
		ClientSignature: proof, UserIdentityToken: ua.NewExtensionObject(user), UserTokenSignature: userProof,
	})
	if err != nil {
		return t, fmt.Errorf("logging in: %w", err)
	}
	t.Nonce = activated.ServerNonce
	return t, nil
}

// read returns one attribute of each node.
func (c *client) read(ctx context.Context, attribute ua.AttributeID, nodes ...*ua.NodeID) ([]*ua.DataValue, error) {
	return inChunks(nodes, func(nodes []*ua.NodeID) ([]*ua.DataValue, error) {
		request := &ua.ReadRequest{TimestampsToReturn: ua.TimestampsToReturnBoth}
		for _, node := range nodes {
			request.NodesToRead = append(request.NodesToRead, attributeOf(node, attribute))
		}
		answer, err := call[*ua.ReadResponse](ctx, c.channel, request)
		if err != nil {
			return nil, err
		}
		return answer.Results, nil
	})
}

func attributeOf(node *ua.NodeID, attribute ua.AttributeID) *ua.ReadValueID {
	return &ua.ReadValueID{NodeID: node, AttributeID: attribute, DataEncoding: new(ua.QualifiedName)}
}
