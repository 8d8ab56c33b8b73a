package mosquitto

import (
	"slices"
	"strings"
)

// The options of Mosquitto 1.6 to 2.1, by what they belong to. The security options are a
// listener's under per_listener_settings, and otherwise the broker's.
var (
	listenerOptions = strings.Fields(`accept_protocol_versions bind_interface cafile capath certfile ciphers ciphers_tls1.3
		crlfile dhparamfile disable_client_cert_date_checks enable_proxy_protocol http_dir keyfile listener_allow_anonymous
		listener_auto_id_prefix max_connections max_qos max_topic_alias max_topic_alias_broker maximum_qos mount_point
		plugin_use protocol proxy_protocol_v2_require_tls psk_hint require_certificate socket_domain tls_engine
		tls_engine_kpass_sha1 tls_keyform tls_version use_identity_as_username use_subject_as_username
		use_username_as_clientid websockets_origin`)
	securityOptions = strings.Fields(`acl_file allow_anonymous allow_zero_length_clientid auth_plugin
		auth_plugin_deny_special_chars auto_id_prefix password_file plugin psk_file`)
	bridgeOptions = strings.Fields(`address addresses cleansession clientid idle_timeout keepalive_interval
		local_cleansession local_clientid local_password local_username notification_topic notifications
		notifications_local_only password remote_clientid remote_password remote_username restart_timeout round_robin
		start_type threshold topic try_private username`)
	brokerOptions = strings.Fields(`allow_duplicate_messages autosave_interval autosave_on_changes bind_address
		check_retain_source clientid_prefixes connection connection_messages enable_control_api global_max_clients
		global_max_connections global_plugin include_dir listener log_dest log_facility log_timestamp log_timestamp_format
		log_type max_inflight_bytes max_inflight_messages max_keepalive max_packet_size max_queued_bytes max_queued_messages
		memory_limit message_size_limit packet_buffer_size per_listener_settings persistence persistence_file
		persistence_location persistent_client_expiration pid_file plugin_load port queue_qos0_messages retain_available
		retain_expiry_interval retained_persistence retry_interval set_tcp_nodelay store_clean_interval sys_interval
		upgrade_outgoing_qos user websockets_headers_size websockets_log_level`)

	// switches decide who gets in, so a value that is neither true nor false is an error.
	switches = strings.Fields(`allow_anonymous allow_zero_length_clientid listener_allow_anonymous per_listener_settings
		require_certificate use_identity_as_username use_subject_as_username use_username_as_clientid`)
)

func isBridgeOption(name string) bool {
	return slices.Contains(bridgeOptions, name) || strings.HasPrefix(name, "bridge_")
}

func isKnown(name string) bool {
	return isBridgeOption(name) || strings.HasPrefix(name, "plugin_opt_") || strings.HasPrefix(name, "auth_opt_") ||
		slices.Contains(listenerOptions, name) || slices.Contains(securityOptions, name) || slices.Contains(brokerOptions, name)
}

// A lack is what comes of an option that Sluice has no setting for.
type lack struct {
	finding
	same string // the value at which Mosquitto behaves as Sluice does, if there is one
}

// lacks has the options that devices can notice. Any other that is not carried over has no effect on them.
var lacks = map[string]lack{
	"accept_protocol_versions":        {finding{opens, "clients of MQTT 3.1, 3.1.1 and 5 are all let in"}, ""},
	"socket_domain":                   {finding{opens, "a listener with no address takes both IPv4 and IPv6; give it an address"}, ""},
	"check_retain_source":             {finding{opens, "a retained message is still sent after its publisher has lost the right to its topic"}, "false"},
	"http_dir":                        {finding{stops, "its files are not served; put them on a web server"}, ""},
	"enable_control_api":              {finding{stops, "nothing answers under $CONTROL; see `sluice status`"}, "false"},
	"disable_client_cert_date_checks": {finding{stops, "a client whose certificate has expired is refused"}, "false"},
	"ciphers":                         {finding{differs, "Sluice offers Go's cipher suites; a device that has none of them cannot connect"}, ""},
	"dhparamfile":                     {finding{differs, "Sluice has no DHE cipher suites; a device that has no ECDHE cannot connect"}, ""},
	"allow_duplicate_messages":        {finding{differs, "a client whose subscriptions overlap gets one copy of a message"}, "false"},
	"upgrade_outgoing_qos":            {finding{differs, "a message is delivered at no higher a QoS than it was published at"}, "false"},
	"max_inflight_bytes":              {finding{differs, "a client may have 4 MiB in flight; lower subscribers.max_in_flight for small devices"}, "0"},
	"sys_interval":                    {finding{differs, "the $SYS topics are sent every 10 seconds"}, "10"},
	"auto_id_prefix":                  {finding{differs, "the id of a client that gives none begins with auto-"}, "auto-"},
	"listener_auto_id_prefix":         {finding{differs, "the id of a client that gives none begins with auto-"}, "auto-"},
	"start_type":                      {finding{differs, "the bridge stays connected, and always connects again"}, "automatic"},
	"local_cleansession":              {finding{differs, "what goes out waits on disk while the other broker is away"}, "false"},
	"bridge_bind_address":             {finding{differs, "the system chooses the address that the bridge connects from"}, ""},
	"bridge_require_ocsp":             {finding{differs, "the bridge does not ask for OCSP; give it a tls.crl"}, "false"},
	"bridge_max_packet_size":          {finding{differs, "the bridge sends larger messages too, unless a broker of version 5 says that it takes none"}, "0"},
	"bridge_session_expiry_interval":  {finding{differs, "the other broker keeps the bridge's session for ever"}, ""},
	"memory_limit":                    {finding{notice, "memory is bounded by subscribers.memory and limits.receive_memory"}, "0"},
}
