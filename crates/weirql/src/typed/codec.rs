//! How elements are stored in a checkpoint: as CBOR, for the types that a program has named.

use std::any::{Any, TypeId};
use std::collections::HashMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Its errors are the causes, in words.
pub(super) struct Codec<T> {
    pub(super) encode: fn(&[T]) -> Result<Vec<u8>, String>,
    pub(super) decode: fn(&[u8]) -> Result<Vec<T>, String>,
}

/// A [`Codec`] for each type that has one. It lets elements be of any type until they are stored.
pub(super) struct Codecs(HashMap<TypeId, Box<dyn Any + Send>>);

impl Default for Codecs {
    fn default() -> Self {
        let mut codecs = Self(HashMap::new());
        // Counts are made where a program cannot name them.
        codecs.add::<u64>();
        codecs
    }
}

impl Codecs {
    pub(super) fn add<T: Serialize + DeserializeOwned + 'static>(&mut self) {
        let codec = Codec::<T> {
            encode: |elements| {
                let mut bytes = Vec::new();
                ciborium::into_writer(elements, &mut bytes).map_err(|cause| cause.to_string())?;
                Ok(bytes)
            },
            decode: |bytes| {
                ciborium::from_reader(bytes).map_err(|cause| match cause {
                    ciborium::de::Error::Semantic(_, cause) => cause,
                    other => other.to_string(),
                })
            },
        };
        self.0.insert(TypeId::of::<T>(), Box::new(codec));
    }

    pub(super) fn get<T: 'static>(&self) -> Option<Codec<T>> {
        let codec: &Codec<T> = self.0.get(&TypeId::of::<T>())?.downcast_ref()?;
        Some(Codec { ..*codec })
    }
}
