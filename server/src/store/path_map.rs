use std::collections::BTreeMap;

use super::StorePath;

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

    /// Those of `path` and of each folder that holds it.
    pub(crate) fn at_and_above(&self, path: &StorePath) -> impl Iterator<Item = &T> {
        let bytes = path.as_bytes();
        let is_end =
            move |end: &usize| *end == 0 || bytes.get(*end).is_none_or(|&byte| byte == b'/');
        (0..=bytes.len())
            .filter(is_end)
            .filter_map(move |end| self.0.get(&bytes[..end]))
    }

    /// Those of `path` and of all that it holds.
    pub(crate) fn at_and_below(&self, path: &StorePath) -> impl Iterator<Item = &T> {
        let (own, prefix) = if path.is_root() {
            (None, Vec::new())
        } else {
            (self.get(path), [path.as_bytes(), b"/"].concat())
        };
        let below = self
            .0
            .range(prefix.clone()..)
            .take_while(move |(key, _)| key.starts_with(&prefix));
        own.into_iter().chain(below.map(|(_, value)| value))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PATH: &str = r"(/a|/ab|/a\.b|/a0|/b){0,3}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_finds_what_a_search_of_all_would(keys in prop::collection::btree_set(PATH, 0..12), path in PATH) {
            let keys: Vec<StorePath> = keys.iter().map(|key| StorePath::from_text(key).unwrap()).collect();
            let path = StorePath::from_text(&path).unwrap();
            let mut map = PathMap::default();
            keys.iter().for_each(|key| *map.entry(key) = key.clone());
            prop_assert!(map.at_and_above(&path).eq(keys.iter().filter(|key| key.contains(&path))));
            prop_assert!(map.at_and_below(&path).eq(keys.iter().filter(|key| path.contains(key))));
        }
    }
}
