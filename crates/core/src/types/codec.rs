//! Turns values into a node's bytes and back.

use std::borrow::Cow;

use bytes::Bytes;

use super::{Error, ErrorKind, Result};

/// Why a value could not be encoded or decoded.
pub type CodecError = Box<dyn std::error::Error + Send + Sync>;

/// A value that can be stored in a node: bytes, text as UTF-8, `Json`, or a type of your own.
pub trait Encode {
    /// The bytes to store.
    fn encode(&self) -> Result<Cow<'_, [u8]>, CodecError>;
}

/// A value that can be read from a node: bytes, UTF-8 text, `Json`, or a type of your own.
///
/// ```
/// use zk_recipes_core::{Bytes, CodecError, Decode};
///
/// struct Port(u16);
///
/// impl Decode for Port {
///     fn decode(data: Bytes) -> Result<Self, CodecError> {
///         Ok(Self(String::decode(data)?.trim().parse()?))
///     }
/// }
/// # assert_eq!(Port::decode("8080\n".into()).unwrap().0, 8080);
/// ```
pub trait Decode: Sized {
    /// The value that `data` stands for.
    fn decode(data: Bytes) -> Result<Self, CodecError>;
}

macro_rules! encode_as_bytes {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn encode(&self) -> Result<Cow<'_, [u8]>, CodecError> {
                Ok(Cow::Borrowed(self.as_ref()))
            }
        }
    )*};
}

encode_as_bytes!([u8], Vec<u8>, Bytes, str, String);

impl<const N: usize> Encode for [u8; N] {
    fn encode(&self) -> Result<Cow<'_, [u8]>, CodecError> {
        self[..].encode()
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self) -> Result<Cow<'_, [u8]>, CodecError> {
        T::encode(self)
    }
}

impl Decode for Bytes {
    fn decode(data: Bytes) -> Result<Self, CodecError> {
        Ok(data)
    }
}

impl Decode for Vec<u8> {
    fn decode(data: Bytes) -> Result<Self, CodecError> {
        Ok(data.into())
    }
}

impl Decode for String {
    fn decode(data: Bytes) -> Result<Self, CodecError> {
        Ok(Self::from_utf8(data.into())?)
    }
}

/// Reads empty data as `None`.
impl<T: Decode> Decode for Option<T> {
    fn decode(data: Bytes) -> Result<Self, CodecError> {
        (!data.is_empty()).then(|| T::decode(data)).transpose()
    }
}

/// Stores any serde type as JSON in UTF-8. A byte order mark, CRLF and a final newline, as editors
/// leave them, make no difference when it is read.
///
/// ```
/// use zk_recipes_core::{Decode, Json};
///
/// let Json(ports) = Json::<Vec<u16>>::decode("\u{feff}[80,\r\n 443]\r\n".into()).unwrap();
/// assert_eq!(ports, [80, 443]);
/// ```
#[cfg(feature = "json")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

#[cfg(feature = "json")]
impl<T> std::ops::Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[cfg(feature = "json")]
impl<T: serde::Serialize> Encode for Json<T> {
    fn encode(&self) -> Result<Cow<'_, [u8]>, CodecError> {
        Ok(serde_json::to_vec(&self.0)?.into())
    }
}

#[cfg(feature = "json")]
impl<T: serde::de::DeserializeOwned> Decode for Json<T> {
    fn decode(data: Bytes) -> Result<Self, CodecError> {
        Ok(Self(serde_json::from_str(str::from_utf8(&data)?.trim_start_matches('\u{feff}'))?))
    }
}

/// Encodes `value` for the node at `path`.
pub(crate) fn encode(path: &str, value: impl Encode) -> Result<Bytes> {
    let data = value
        .encode()
        .map_err(|cause| Error::new(ErrorKind::BadData, "encode", path).caused_by(cause))?;
    Ok(data.into_owned().into())
}

/// Decodes the data of the node at `path`. For a node's whole data in a type that the user chooses, use
/// [`Client::decode`](crate::Client::decode).
///
/// # Errors
///
/// [`BadData`](ErrorKind::BadData), with the path and the codec's reason.
pub fn decode<T: Decode>(path: &str, data: Bytes) -> Result<T> {
    T::decode(data).map_err(|cause| undecodable(path, cause))
}

pub(crate) fn undecodable(path: &str, cause: CodecError) -> Error {
    Error::new(ErrorKind::BadData, "decode", path).caused_by(cause)
}
