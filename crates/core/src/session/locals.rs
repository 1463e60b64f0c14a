//! State that the tasks of one client or session share by a key, and that exists only while one of them uses it.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

use crate::types::lock;

type Entries = HashMap<TypeId, HashMap<Arc<str>, Weak<dyn Any + Send + Sync>>>;

#[derive(Clone, Default)]
pub(crate) struct Locals(Arc<Mutex<Entries>>);

/// A handle on a `T` that tasks share.
/// The `T` is dropped with its last handle.
pub struct Local<T: 'static>(Arc<Entry<T>>);

struct Entry<T: 'static> {
    value: T,
    key: Arc<str>,
    locals: Locals,
}

impl Locals {
    pub(crate) fn find<T: Send + Sync>(&self, key: &str) -> Option<Local<T>> {
        find(lock(&self.0).get(&TypeId::of::<T>())?, key)
    }

    pub(crate) fn find_or_make<T: Default + Send + Sync>(&self, key: &str) -> Local<T> {
        let mut entries = lock(&self.0);
        let entries = entries.entry(TypeId::of::<T>()).or_default();
        find(entries, key).unwrap_or_else(|| {
            let entry =
                Arc::new(Entry { value: T::default(), key: key.into(), locals: self.clone() });
            entries.insert(Arc::clone(&entry.key), Arc::downgrade(&entry) as _);
            Local(entry)
        })
    }
}

fn find<T: Send + Sync>(
    entries: &HashMap<Arc<str>, Weak<dyn Any + Send + Sync>>,
    key: &str,
) -> Option<Local<T>> {
    entries.get(key)?.upgrade()?.downcast().ok().map(Local)
}

impl<T> Drop for Entry<T> {
    fn drop(&mut self) {
        // Another task may have put a new entry under the key since the last handle was dropped.
        if let Some(entries) = lock(&self.locals.0).get_mut(&TypeId::of::<T>())
            && entries.get(&self.key).is_some_and(|entry| entry.strong_count() == 0)
        {
            entries.remove(&self.key);
        }
    }
}

impl<T> Clone for Local<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> fmt::Debug for Local<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Local").field(&self.0.key).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_by_key_and_type_until_its_last_handle_goes() {
        let locals = Locals::default();
        let first = locals.find_or_make::<Mutex<u8>>("/a");
        *lock(&first) = 7;
        assert_eq!(*lock(&locals.find_or_make::<Mutex<u8>>("/a")), 7);
        assert!(locals.find::<Mutex<u8>>("/b").is_none());
        assert!(locals.find::<Mutex<i8>>("/a").is_none());
        drop(first);
        assert!(lock(&locals.0).values().all(HashMap::is_empty));
    }
}
