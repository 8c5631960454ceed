//! A field that has its default is not encoded, so release 1 reads what uses nothing newer.

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
