//! The planning table, as one pure function.

use crate::resource::Difference;

/// All that matters about an existing file when it is planned.
#[derive(Clone, Copy, Debug)]
pub(super) struct Situation {
    /// The path, and the address of the resource's own endpoint.
    pub(super) place: Difference,
    pub(super) keepers: Difference,
    pub(super) version: Difference,
    /// `keepers` or `content_version` is certainly set.
    pub(super) pinned: bool,
    /// The configured content against the stored digest; `None` where it is null.
    pub(super) content: Option<Difference>,
    /// Any other attribute, such as the salt or the credentials, changed or is unknown.
    pub(super) settings_changed: bool,
    pub(super) drifted: bool,
    pub(super) imported: bool,
    /// No refresh has seen the host that the apply will meet.
    pub(super) unverified: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Decision {
    Nothing,
    Replace,
    /// An update that writes the file.
    Write,
    /// An update that writes only if the apply sees other values, or finds the file missing.
    Update,
    /// An update that certainly does not, so `revision` stays known.
    UpdatePinned,
    /// The import found another file than the configuration names. Replacing it would destroy a stranger.
    RefuseImport,
}

pub(super) fn decide(it: Situation) -> Decision {
    match decide_for_known_host(it) {
        Decision::Nothing | Decision::UpdatePinned if it.unverified => Decision::Update,
        decision => decision,
    }
}

fn decide_for_known_host(it: Situation) -> Decision {
    use Difference::{Changed, Same, Unknown};
    let content_differs = matches!(it.content, Some(Changed | Unknown));

    // Only an apply can clear the import's mark, so an update is always planned.
    if it.imported {
        return match it.place {
            Changed => Decision::RefuseImport,
            _ if it.pinned => Decision::UpdatePinned,
            _ if it.keepers == Unknown || it.version == Unknown || !content_differs => {
                Decision::Update
            }
            _ => Decision::Write,
        };
    }
    if it.place != Same || it.keepers != Same {
        return Decision::Replace;
    }
    match it.version {
        Changed => Decision::Write,
        Unknown => Decision::Update,
        Same if it.pinned && it.settings_changed => Decision::UpdatePinned,
        Same if it.pinned => Decision::Nothing,
        Same if content_differs || (it.drifted && it.content.is_some()) => Decision::Write,
        Same if it.settings_changed => Decision::Update,
        Same => Decision::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Decision::*;
    use super::Difference::*;
    use super::*;

    const AT_REST: Situation = Situation {
        place: Same,
        keepers: Same,
        version: Same,
        pinned: false,
        content: Some(Same),
        settings_changed: false,
        drifted: false,
        imported: false,
        unverified: false,
    };

    #[test]
    fn each_row_of_the_table_holds_for_tracked_and_for_pinned() {
        for (row, tracked, pinned) in [
            (AT_REST, Nothing, Nothing),
            (
                Situation {
                    content: Some(Changed),
                    ..AT_REST
                },
                Write,
                Nothing,
            ),
            (
                Situation {
                    content: Some(Unknown),
                    ..AT_REST
                },
                Write,
                Nothing,
            ),
            (
                Situation {
                    content: None,
                    drifted: true,
                    ..AT_REST
                },
                Nothing,
                Nothing,
            ),
            (
                Situation {
                    content: None,
                    settings_changed: true,
                    ..AT_REST
                },
                Update,
                UpdatePinned,
            ),
            (
                Situation {
                    keepers: Changed,
                    ..AT_REST
                },
                Replace,
                Replace,
            ),
            (
                Situation {
                    keepers: Unknown,
                    ..AT_REST
                },
                Replace,
                Replace,
            ),
            (
                Situation {
                    version: Changed,
                    content: None,
                    ..AT_REST
                },
                Write,
                Write,
            ),
            (
                Situation {
                    version: Unknown,
                    ..AT_REST
                },
                Update,
                Update,
            ),
            (
                Situation {
                    drifted: true,
                    ..AT_REST
                },
                Write,
                Nothing,
            ),
            (
                Situation {
                    place: Changed,
                    ..AT_REST
                },
                Replace,
                Replace,
            ),
            (
                Situation {
                    place: Unknown,
                    ..AT_REST
                },
                Replace,
                Replace,
            ),
            (
                Situation {
                    settings_changed: true,
                    ..AT_REST
                },
                Update,
                UpdatePinned,
            ),
            (
                Situation {
                    unverified: true,
                    ..AT_REST
                },
                Update,
                Update,
            ),
            (
                Situation {
                    unverified: true,
                    content: Some(Changed),
                    ..AT_REST
                },
                Write,
                Update,
            ),
            (
                Situation {
                    imported: true,
                    ..AT_REST
                },
                Update,
                UpdatePinned,
            ),
            (
                Situation {
                    imported: true,
                    content: Some(Changed),
                    ..AT_REST
                },
                Write,
                UpdatePinned,
            ),
            (
                Situation {
                    imported: true,
                    place: Changed,
                    ..AT_REST
                },
                RefuseImport,
                RefuseImport,
            ),
        ] {
            assert_eq!(
                (
                    decide(row),
                    decide(Situation {
                        pinned: true,
                        ..row
                    })
                ),
                (tracked, pinned),
                "{row:?}"
            );
        }
    }

    fn situations() -> impl Strategy<Value = Situation> {
        let difference = || prop_oneof![3 => Just(Same), 1 => Just(Changed), 1 => Just(Unknown)];
        (
            difference(),
            difference(),
            difference(),
            prop::option::of(difference()),
            any::<[bool; 5]>(),
        )
            .prop_map(
                |(
                    place,
                    keepers,
                    version,
                    content,
                    [pinned, settings_changed, drifted, imported, unverified],
                )| Situation {
                    place,
                    keepers,
                    version,
                    pinned,
                    content,
                    settings_changed,
                    drifted,
                    imported,
                    unverified,
                },
            )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4096, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_pinned_file_ignores_content_and_drift(one in situations(), other in situations()) {
            let one = Situation { pinned: true, ..one };
            prop_assert_eq!(decide(one), decide(Situation { content: other.content, drifted: other.drifted, ..one }));
        }

        #[test]
        fn an_import_is_always_planned_and_never_replaced(it in situations()) {
            let decision = decide(Situation { imported: true, ..it });
            prop_assert!(!matches!(decision, Nothing | Replace));
            prop_assert!(!(it.pinned && decision == Write));
        }

        #[test]
        fn null_content_is_written_only_for_a_new_version(it in situations()) {
            let decision = decide(Situation { content: None, ..it });
            prop_assert!(decision != Write || it.version == Changed);
        }

        /// Terraform rejects an apply whose own plan contradicts the first.
        #[test]
        fn the_plan_at_apply_keeps_the_first_plans_word(first in situations(), later in situations()) {
            let resolve = |planned, later| if planned == Unknown && later == Same { Same } else if planned == Unknown { Changed } else { planned };
            let second = Situation {
                place: resolve(first.place, later.place),
                keepers: resolve(first.keepers, later.keepers),
                version: resolve(first.version, later.version),
                content: later.content,
                ..first
            };
            match decide(first) {
                UpdatePinned => prop_assert!(matches!(decide(second), UpdatePinned | RefuseImport)),
                Write | Update => prop_assert_ne!(decide(second), Replace),
                Nothing | Replace | RefuseImport => {}
            }
        }
    }
}
