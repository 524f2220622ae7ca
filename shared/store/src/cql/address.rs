//! The store's URL. No error quotes any part of the URL, because a badly escaped password can end up in any part.

use std::num::NonZeroUsize;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use rustls::{ClientConfig, RootCertStore};
use url::Url;

const DEFAULT_PORT: u16 = 9042;

#[derive(Clone)]
pub struct Address {
    /// The nodes to contact, each as `host:port`.
    pub nodes: Vec<String>,
    /// The keyspace's name. It is validated, so it is safe to put into a statement without escaping.
    pub keyspace: String,
    pub credentials: Option<(String, String)>,
    pub tls: Option<Arc<ClientConfig>>,
    pub datacenter: Option<String>,
    pub replication: Option<NonZeroUsize>,
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text).map_err(|error| {
            anyhow::anyhow!("the store URL is wrong: {error:#}; its form is scylla://[user:password@]host[:port]/keyspace, with the credentials percent-encoded")
        })
    }
}

fn parse(text: &str) -> Result<Address> {
    let url = Url::parse(text)?;
    ensure!(url.fragment().is_none(), "it has a #");
    let mut address = Address {
        nodes: vec![node(&url)?],
        keyspace: keyspace(&url)?,
        credentials: credentials(&url)?,
        tls: None,
        datacenter: None,
        replication: None,
    };
    let mut tls = None;
    let mut ca = None;
    for (name, value) in url.query_pairs() {
        match &*name {
            "nodes" => {
                for other in value.split(',') {
                    let url =
                        if other.contains(['@', '/']) { None } else { Url::parse(&format!("scylla://{other}")).ok() };
                    address.nodes.push(node(&url.context("nodes must be like host2:9042,host3:9042")?)?);
                }
            }
            "tls" => tls = Some(value.parse::<bool>().ok().context("tls must be true or false")?),
            "ca" => ca = Some(value),
            "datacenter" => address.datacenter = Some(value.into()),
            "replication" => address.replication = Some(value.parse().ok().context("replication must be 1 or more")?),
            _ => bail!("it has a parameter other than nodes, tls, ca, datacenter and replication"),
        }
    }
    ensure!(ca.is_none() || tls != Some(false), "ca contradicts tls=false");
    if ca.is_some() || tls == Some(true) {
        address.tls = Some(tls_config(ca.as_deref())?);
    }
    Ok(address)
}

fn node(url: &Url) -> Result<String> {
    Ok(format!("{}:{}", url.host_str().context("a host is missing")?, url.port().unwrap_or(DEFAULT_PORT)))
}

fn keyspace(url: &Url) -> Result<String> {
    let name = url.path().strip_prefix('/').unwrap_or_default();
    let is_valid = name.len() <= 48
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    ensure!(is_valid, "the keyspace must be up to 48 lower-case letters, digits and underscores, with a letter first");
    Ok(name.into())
}

fn credentials(url: &Url) -> Result<Option<(String, String)>> {
    let decode = |text| percent_decode_str(text).decode_utf8().ok().context("the credentials are not UTF-8");
    match (url.username(), url.password()) {
        ("", None) => Ok(None),
        ("", Some(_)) | (_, None) => bail!("a user and a password go together"),
        (user, Some(password)) => Ok(Some((decode(user)?.into(), decode(password)?.into()))),
    }
}

fn tls_config(ca: Option<&str>) -> Result<Arc<ClientConfig>> {
    let certificates = match ca {
        Some(path) => {
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect).context("cannot read the ca file")?
        }
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    ensure!(!roots.is_empty(), "there is no certificate to trust: ca must name a PEM file with one");
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    Ok(Arc::new(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_read() {
        let url = "scylla://us%40er:p%2Fw%3A+@one/ks_1?nodes=two:1,[::1]&replication=2&datacenter=west&tls=false";
        let address: Address = url.parse().unwrap();
        assert_eq!(address.nodes, ["one:9042", "two:1", "[::1]:9042"]);
        assert_eq!(address.keyspace, "ks_1");
        assert_eq!(address.credentials, Some(("us@er".into(), "p/w:+".into())));
        assert_eq!((address.replication, address.datacenter), (NonZeroUsize::new(2), Some("west".into())));
        assert!(address.tls.is_none());
    }

    #[test]
    fn a_wrong_url_is_explained_without_its_password() {
        for (rest, expected) in [
            ("u:secret@h", "the keyspace must"),
            ("u:secret@h/a;b", "the keyspace must"),
            ("u:1/secret@h/k", "the keyspace must"),
            ("u:secret/@h/k", "invalid port"),
            ("u:1/k?secret@h/k", "a parameter other than"),
            ("u:1/k#secret@h/k", "it has a #"),
            ("secret@h/k", "go together"),
            ("u:secret%ff@h/k", "not UTF-8"),
            ("/k", "a host is missing"),
            ("h/k?nodes=u:secret@h", "nodes must be"),
            ("h/k?tls=yes", "true or false"),
            ("h/k?tls=false&ca=a", "contradicts"),
            ("h/k?ca=missing.pem", "cannot read the ca file"),
            ("h/k?ca=Cargo.toml", "no certificate to trust"),
            ("h/k?replication=0", "1 or more"),
        ] {
            let error = format!("{:?}", format!("scylla://{rest}").parse::<Address>().err().unwrap());
            assert!(error.contains(expected) && !error.contains("secret"), "{rest}: {error}");
        }
    }
}

#[test]
fn a_garbled_address_is_read_or_refused() {
    stepwell_fuzz::fuzz_text(&["scylla://us%65r:pass@a:9042/keyspace?nodes=[::1]:9043,b&replication=3"], |text| {
        text.parse::<Address>().is_ok()
    });
}
