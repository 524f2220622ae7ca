//! Encrypts and masks organizations' secrets. Only the ingress and the scheduler have the key.

mod masker;
mod records;

use std::str::FromStr;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;

pub use masker::Masker;
pub use records::Reader;

/// The master key, from which a separate key is derived for each secret.
#[derive(Clone)]
pub struct Vault([u8; 32]);

impl FromStr for Vault {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| "the key must be 64 hexadecimal digits")
    }
}

impl Vault {
    /// Returns a new random key in the format that [`FromStr`] parses.
    pub fn generate_key() -> String {
        hex::encode(rand::random::<[u8; 32]>())
    }

    /// Encrypts a secret. Returns a nonce, followed by the ciphertext and its authentication tag.
    pub fn encrypt(&self, organization: &str, name: &str, value: &str) -> Vec<u8> {
        let mut bytes = value.as_bytes().to_vec();
        let nonce = self.cipher(organization, name).seal_in_place_append_tag(Aad::empty(), &mut bytes);
        [&nonce.expect("a value is far below the cipher's limit").as_ref()[..], &bytes].concat()
    }

    /// Decrypts a secret. Returns `None` if it was encrypted for another key, organization or name, or has been
    /// modified.
    pub fn decrypt(&self, organization: &str, name: &str, encrypted: &[u8]) -> Option<String> {
        let (nonce, rest) = encrypted.split_first_chunk::<NONCE_LEN>()?;
        let mut bytes = rest.to_vec();
        let value = self.cipher(organization, name).open_in_place(Nonce::from(nonce), Aad::empty(), &mut bytes).ok()?;
        String::from_utf8(value.to_vec()).ok()
    }

    /// Derives bytes that are always the same for the same purpose and parts, and cannot be computed without the key.
    pub fn derive(&self, purpose: &str, parts: &[&[u8]]) -> [u8; 32] {
        let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &self.0));
        for part in [purpose.as_bytes()].iter().chain(parts) {
            context.update(&(part.len() as u64).to_le_bytes());
            context.update(part);
        }
        context.sign().as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }

    /// Returns the cipher for one secret. A separate key binds the value to its organization and name, and makes a
    /// collision of random nonces very unlikely.
    fn cipher(&self, organization: &str, name: &str) -> RandomizedNonceKey {
        let key = self.derive("secret", &[organization.as_bytes(), name.as_bytes()]);
        RandomizedNonceKey::new(&AES_256_GCM, &key).expect("the key has the cipher's length")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_decrypts_only_with_its_own_key_organization_and_name() {
        let [vault, other] = [(); 2].map(|()| Vault::generate_key().parse::<Vault>().unwrap());
        let mut encrypted = vault.encrypt("ab", "c", "välue");
        assert_eq!(vault.decrypt("ab", "c", &encrypted).as_deref(), Some("välue"));
        assert_ne!(vault.encrypt("ab", "c", "välue"), encrypted);
        for (vault, organization, name) in
            [(&other, "ab", "c"), (&vault, "x", "c"), (&vault, "ab", "x"), (&vault, "a", "bc")]
        {
            assert_eq!(vault.decrypt(organization, name, &encrypted), None, "{organization} {name}");
        }
        encrypted[NONCE_LEN] ^= 1;
        assert_eq!([vault.decrypt("ab", "c", &encrypted), vault.decrypt("ab", "c", &[0])], [None, None]);
    }
}
