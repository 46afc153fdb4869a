//! A map whose keys are paths.

use std::collections::BTreeMap;

use super::path::StorePath;

/// Values by path. Finding those above or below a path does not look at the others.
#[derive(Debug)]
pub(crate) struct PathMap<T>(BTreeMap<Vec<u8>, T>);

impl<T> Default for PathMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> PathMap<T> {
    pub(crate) fn get(&self, path: &StorePath) -> Option<&T> {
        self.0.get(path.as_bytes())
    }

    pub(crate) fn entry(&mut self, path: &StorePath) -> &mut T
    where
        T: Default,
    {
        self.0.entry(path.as_bytes().to_vec()).or_default()
    }

    pub(crate) fn remove(&mut self, path: &StorePath) {
        self.0.remove(path.as_bytes());
    }

    /// The values of `path` and of each folder above it, starting with the root's.
    pub(crate) fn at_and_above(&self, path: &StorePath) -> impl Iterator<Item = &T> {
        let bytes = path.as_bytes();
        let ends_a_path = move |len: usize| len == 0 || len == bytes.len() || bytes[len] == b'/';
        (0..=bytes.len())
            .filter(move |&len| ends_a_path(len))
            .filter_map(move |len| self.0.get(&bytes[..len]))
    }

    /// The values of `path` and of everything below it.
    pub(crate) fn at_and_below(&self, path: &StorePath) -> impl Iterator<Item = &T> {
        // The root's prefix is empty, so the range below includes the root's own value.
        let mut own_value = None;
        let mut prefix = Vec::new();
        if !path.is_root() {
            own_value = self.get(path);
            prefix = [path.as_bytes(), b"/"].concat();
        }
        let values_below = self
            .0
            .range(prefix.clone()..)
            .take_while(move |(key, _)| key.starts_with(&prefix))
            .map(|(_, value)| value);
        own_value.into_iter().chain(values_below)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PATH: &str = r"(/a|/ab|/a\.b|/a0|/b){0,3}";

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn it_finds_what_a_search_of_all_would(
            keys in prop::collection::btree_set(PATH, 0..12),
            path in PATH,
        ) {
            let parse = |text: &String| StorePath::from_text(text).unwrap();
            let keys: Vec<StorePath> = keys.iter().map(parse).collect();
            let path = parse(&path);
            let mut map = PathMap::default();
            for key in &keys {
                *map.entry(key) = key.clone();
            }

            let above = keys.iter().filter(|key| key.contains(&path));
            let below = keys.iter().filter(|key| path.contains(key));
            prop_assert!(map.at_and_above(&path).eq(above));
            prop_assert!(map.at_and_below(&path).eq(below));
        }
    }
}
