//! The settings and certificates of the NATS servers.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context as _, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};

use crate::files::{read_or_create, write_private};

#[derive(Clone)]
pub struct Server {
    host: String,
    client_port: u16,
    route_port: u16,
    monitor_port: u16,
}

impl FromStr for Server {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut parts = text.trim().split(':');
        let host = parts.next().unwrap_or_default().to_owned();
        let is_valid_host = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let mut port = |default| parts.next().map_or(Ok(default), str::parse).context("a port must be a number");
        let server = Self { host, client_port: port(4222)?, route_port: port(6222)?, monitor_port: port(8222)? };
        ensure!(
            is_valid_host && parts.next().is_none(),
            "a server is a host name or an IPv4 address, with up to three ports"
        );
        Ok(server)
    }
}

pub fn url(servers: &[Server], user: &str, password: &str) -> String {
    let urls = servers.iter().map(|server| format!("tls://{user}:{password}@{}:{}", server.host, server.client_port));
    urls.collect::<Vec<_>>().join(",")
}

/// The deployment's own certificate authority.
pub struct Authority {
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn load_or_create(folder: &Path) -> anyhow::Result<Self> {
        let key = KeyPair::from_pem(&read_or_create(&folder.join("authority-key.pem"), || {
            Ok(KeyPair::generate()?.serialize_pem())
        })?)?;
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, "Stepwell authority");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = read_or_create(&folder.join("authority.pem"), || Ok(parameters.self_signed(&key)?.pem()))?;
        Ok(Self { certificate, issuer: Issuer::new(parameters, key) })
    }
}

/// Writes the certificates, and a settings file for each server. `shared` holds the settings that all servers have in
/// common.
pub fn write_settings(
    folder: &Path,
    servers: &[Server],
    shared: Value,
    route_password: &str,
    authority: &Authority,
) -> anyhow::Result<()> {
    let names = servers.iter().map(|server| server.host.as_str()).chain(["localhost", "127.0.0.1"]);
    let mut parameters = CertificateParams::new(names.map(str::to_owned).collect::<Vec<_>>())?;
    parameters.distinguished_name.push(DnType::CommonName, "Stepwell NATS");
    // The certificate also authenticates clients, because the servers of a cluster connect to each other.
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    parameters.use_authority_key_identifier_extension = true;
    let [key_file, cert_file, ca_file] = ["server-key.pem", "server.pem", "ca.pem"].map(|name| folder.join(name));
    let key = KeyPair::from_pem(&read_or_create(&key_file, || Ok(KeyPair::generate()?.serialize_pem()))?)?;
    write_private(&cert_file, &parameters.signed_by(&key, &authority.issuer)?.pem())?;
    write_private(&ca_file, &authority.certificate)?;
    let tls = json!({ "key_file": key_file, "cert_file": cert_file, "ca_file": ca_file });

    let route = |server: &Server| format!("nats://route:{route_password}@{}:{}", server.host, server.route_port);
    for (index, server) in servers.iter().enumerate() {
        let name = format!("nats-{}", index + 1);
        let address = if matches!(&*server.host, "localhost" | "127.0.0.1") { "127.0.0.1" } else { "0.0.0.0" };
        let mut settings = shared.clone();
        settings["server_name"] = json!(name);
        settings["listen"] = json!(format!("{address}:{}", server.client_port));
        settings["http"] = json!(format!("127.0.0.1:{}", server.monitor_port));
        settings["tls"] = tls.clone();
        if servers.len() > 1 {
            settings["cluster"] = json!({
                "name": "stepwell",
                "listen": format!("{address}:{}", server.route_port),
                "routes": servers.iter().map(route).collect::<Vec<_>>(),
                "authorization": { "user": "route", "password": route_password },
                "tls": tls,
                // Otherwise clients would learn addresses that the certificate does not name.
                "no_advertise": true,
            });
        }
        write_private(&folder.join(format!("{name}.conf")), &serde_json::to_string_pretty(&settings)?)?;
    }
    Ok(())
}
