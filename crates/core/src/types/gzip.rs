//! Gzip around any other codec, in the form that Curator's `compressed()` writes. What is read may expand
//! only up to a limit, since a node of one megabyte could otherwise take a gigabyte of memory.

use std::borrow::Cow;
use std::io::{Read, Write};
use std::ops::Deref;

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::{CodecError, Decode, Encode};

pub(crate) const DEFAULT_LIMIT: usize = 16 << 20;

/// Stores what another codec makes in gzip, as Curator's `compressed()` and `decompressed()` do.
///
/// ```
/// use zk_recipes_core::{Decode, Encode, Gzip};
///
/// let stored = Gzip("hello ".repeat(1000)).encode().unwrap().into_owned();
/// assert!(stored.len() < 100);
/// assert_eq!(Gzip::<String>::decode(stored.into()).unwrap().len(), 6000);
/// ```
///
/// A value of over 16 MiB is `BadData`, on writing and on reading. [`LimitedGzip`] has another limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "GzipCompressionProvider", alias = "compressed")]
pub struct Gzip<T>(pub T);

#[derive(Debug, thiserror::Error)]
#[error("it is not gzip")]
struct NotGzip;

/// Like [`Gzip`], for values of up to `BYTES` before compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LimitedGzip<T, const BYTES: usize>(pub T);

impl<T: Encode, const BYTES: usize> Encode for LimitedGzip<T, BYTES> {
    fn encode(&self) -> Result<Cow<'_, [u8]>, CodecError> {
        let plain = self.0.encode()?;
        if plain.len() > BYTES {
            return Err(format!("{} bytes, and readers expand at most {BYTES}", plain.len()).into());
        }
        Ok(compress(&plain)?.into())
    }
}

impl<T: Decode, const BYTES: usize> Decode for LimitedGzip<T, BYTES> {
    fn decode(data: Bytes) -> Result<Self, CodecError> {
        T::decode(expand(&data, BYTES)?).map(Self)
    }
}

impl<T: Encode> Encode for Gzip<T> {
    fn encode(&self) -> Result<Cow<'_, [u8]>, CodecError> {
        Ok(LimitedGzip::<_, DEFAULT_LIMIT>(&self.0).encode()?.into_owned().into())
    }
}

impl<T: Decode> Decode for Gzip<T> {
    fn decode(data: Bytes) -> Result<Self, CodecError> {
        T::decode(expand(&data, DEFAULT_LIMIT)?).map(Self)
    }
}

impl<T> Deref for Gzip<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T, const BYTES: usize> Deref for LimitedGzip<T, BYTES> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Decodes data from a connection that expands what it reads. A [`Gzip`] anywhere in `T` may find its work
/// done already, and is then given the data in gzip again.
pub(crate) fn decode_expanded<T: Decode>(data: Bytes) -> Result<T, CodecError> {
    T::decode(data.clone()).or_else(|error| {
        let first: &dyn std::error::Error = &*error;
        if !std::iter::successors(Some(first), |it| it.source()).any(|it| it.is::<NotGzip>()) {
            return Err(error);
        }
        T::decode(wrap(&data, Compression::none())?.into())
    })
}

pub(crate) fn is_gzip(data: &[u8]) -> bool {
    data.starts_with(&[0x1f, 0x8b, 8])
}

pub(crate) fn compress(plain: &[u8]) -> std::io::Result<Vec<u8>> {
    wrap(plain, Compression::default())
}

fn wrap(plain: &[u8], level: Compression) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(plain)?;
    encoder.finish()
}

pub(crate) fn expand(data: &[u8], limit: usize) -> Result<Bytes, CodecError> {
    if !is_gzip(data) {
        return Err(NotGzip.into());
    }
    let mut plain = Vec::new();
    MultiGzDecoder::new(data).take((limit as u64).saturating_add(1)).read_to_end(&mut plain)?;
    if plain.len() > limit {
        return Err(format!("it expands to more than {limit} bytes").into());
    }
    Ok(plain.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_holds_in_both_directions() {
        let stored = Bytes::from(compress(&[0; 1000]).unwrap());
        assert_eq!(LimitedGzip::<Bytes, 1000>::decode(stored.clone()).unwrap().len(), 1000);
        let error = LimitedGzip::<Bytes, 999>::decode(stored).unwrap_err();
        assert_eq!(error.to_string(), "it expands to more than 999 bytes");
        assert!(LimitedGzip::<_, 999>([0; 1000]).encode().is_err());
    }

    #[test]
    fn plain_cut_and_damaged_data_is_refused() {
        let mut stored = compress(b"hello").unwrap();
        assert!(expand(b"hello", 100).is_err());
        assert!((0..stored.len()).all(|end| expand(&stored[..end], 100).is_err()));
        stored[12] ^= 1;
        assert!(expand(&stored, 100).is_err());
    }
}
