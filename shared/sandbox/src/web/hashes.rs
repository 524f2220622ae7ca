//! The hash functions behind `crypto.subtle`.

use hmac::{EagerHash, Hmac, KeyInit, Mac};
use rquickjs::function::Opt;
use rquickjs::{ArrayBuffer, Ctx, Exception, Result, TypedArray};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};

use crate::arguments::{Text, with_bytes};

pub(super) fn hash<'js>(
    ctx: Ctx<'js>,
    name: Text<'js>,
    data: TypedArray<'js, u8>,
    key: Opt<TypedArray<'js, u8>>,
) -> Result<ArrayBuffer<'js>> {
    let compute = match &*name.get() {
        "SHA-1" => compute::<Sha1>,
        "SHA-256" => compute::<Sha256>,
        "SHA-384" => compute::<Sha384>,
        "SHA-512" => compute::<Sha512>,
        _ => return Err(Exception::throw_type(&ctx, "unknown hash function")),
    };
    let output = with_bytes(&data, |data| match &key.0 {
        Some(key) => with_bytes(key, |key| compute(data, Some(key))),
        None => Ok(compute(data, None)),
    })??;
    ArrayBuffer::new_copy(ctx, output)
}

fn compute<D: EagerHash + Digest>(data: &[u8], key: Option<&[u8]>) -> Vec<u8> {
    let Some(key) = key else { return D::digest(data).to_vec() };
    let mac = Hmac::<D>::new_from_slice(key).expect("HMAC takes keys of any length");
    mac.chain_update(data).finalize().into_bytes().to_vec()
}
