//! The bytes of a counter, as Curator stores them. A node of another width is refused, so that a 32-bit
//! counter never overwrites a 64-bit one.

use std::borrow::Cow;
use std::fmt::Display;

use zk_recipes_core::{Bytes, CodecError, Decode, Encode};

/// A number as Curator stores it: big-endian, in exactly its own width. Empty data reads as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Count<N = i32>(pub N);

/// `i32` or `i64`.
pub trait Integer:
    sealed::Sealed + Copy + Default + PartialOrd + Display + From<i8> + Send + Sync + 'static
{
}

pub(crate) mod sealed {
    pub trait Sealed: Sized {
        fn plus(self, other: Self) -> Option<Self>;
        fn minus(self, other: Self) -> Option<Self>;
        fn to_bytes(self) -> Vec<u8>;
        fn from_bytes(bytes: &[u8]) -> Option<Self>;
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {}

        impl sealed::Sealed for $type {
            fn plus(self, other: Self) -> Option<Self> {
                self.checked_add(other)
            }

            fn minus(self, other: Self) -> Option<Self> {
                self.checked_sub(other)
            }

            fn to_bytes(self) -> Vec<u8> {
                self.to_be_bytes().into()
            }

            fn from_bytes(bytes: &[u8]) -> Option<Self> {
                bytes.try_into().ok().map(Self::from_be_bytes)
            }
        }
    )*};
}

integers!(i32, i64);

impl<N: Integer> From<N> for Count<N> {
    fn from(number: N) -> Self {
        Self(number)
    }
}

impl<N: Integer> Encode for Count<N> {
    fn encode(&self) -> Result<Cow<'_, [u8]>, CodecError> {
        Ok(self.0.to_bytes().into())
    }
}

impl<N: Integer> Decode for Count<N> {
    fn decode(data: Bytes) -> Result<Self, CodecError> {
        let number = if data.is_empty() { Some(N::default()) } else { N::from_bytes(&data) };
        let mismatch = || {
            format!("it has {} bytes, and this counter has {}", data.len(), size_of::<N>()).into()
        };
        number.map(Self).ok_or_else(mismatch)
    }
}
