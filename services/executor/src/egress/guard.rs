//! Keeps workflow code away from addresses that are not on the public internet.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use ipnet::IpNet;
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::Host;

static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
                  192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 ::/96 64:ff9b:1::/48 100::/64 2001::/32 fc00::/7 fe80::/9 \
                  ff00::/8";
    ranges.split_whitespace().map(|range| range.parse().expect("the ranges are valid")).collect()
});

/// The guard on outbound addresses. It holds the ranges that are allowed although they are not public.
#[derive(Clone)]
pub(crate) struct Guard(pub Arc<[IpNet]>);

impl Guard {
    fn check(&self, address: IpAddr) -> Result<(), String> {
        let target = destination(address);
        let within = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&target));
        if within(&NOT_PUBLIC) && !within(&self.0) {
            return Err(format!("{address} is not a public address; list it in STEPWELL_EGRESS_ALLOW to allow it"));
        }
        Ok(())
    }

    /// Checks a URL whose host is an IP address, because the client connects to such an address without asking the
    /// resolver.
    pub fn check_url(&self, url: &Url) -> Result<(), String> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check(address.into()),
            Some(Host::Ipv6(address)) => self.check(address.into()),
            Some(Host::Domain(_)) | None => Ok(()),
        }
    }
}

/// Returns the IPv4 address that a mapped, NAT64 or 6to4 address leads to. Any other address is returned unchanged.
fn destination(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from_bits((u32::from(high) << 16) | u32::from(low)).into()
        }
        _ => address.to_canonical(),
    }
}

/// The client connects to exactly the addresses that were checked, so a name cannot resolve differently in between.
impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            let allowed: Vec<SocketAddr> =
                found.iter().copied().filter(|address| guard.check(address.ip()).is_ok()).collect();
            if allowed.is_empty()
                && let Some(refused) = found.first()
            {
                guard.check(refused.ip())?;
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is sent: the guard is only asked.
    #[test]
    fn only_public_and_listed_addresses_pass() {
        let guard = Guard(["10.1.0.0/16".parse().unwrap()].into());
        let passes = |host: &str| guard.check_url(&format!("http://{host}/").parse().unwrap()).is_ok();
        let refused = "127.0.0.1 2130706433 0x7f.1 0 10.2.0.1 172.31.0.1 192.168.1.1 169.254.0.1 100.64.0.1 224.0.0.1 \
                       255.255.255.255 [::] [::1] [::ffff:127.0.0.1] [::127.0.0.1] [64:ff9b::a02:1] [2002:c0a8:101::] \
                       [fd00::1] [fe80::1] [fec0::1]";
        for host in refused.split_whitespace() {
            assert!(!passes(host), "{host}");
        }
        for host in
            ["203.0.113.7", "172.32.0.1", "10.1.2.3", "[::ffff:10.1.2.3]", "[2001:db8::1]", "[64:ff9b::cb00:7107]"]
        {
            assert!(passes(host), "{host}");
        }
    }
}
