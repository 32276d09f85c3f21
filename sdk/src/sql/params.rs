//! The parameters of a statement.

use super::Value;

/// A statement's parameters: a tuple of up to 16 values, or a `Vec<Value>`.
pub trait Params {
    /// Returns one value for each `?` in the statement, in order.
    fn into_values(self) -> Vec<Value>;
}

impl Params for Vec<Value> {
    fn into_values(self) -> Self {
        self
    }
}

/// Implements [`Params`] for a tuple of these types and, by recursion, for every shorter tuple.
macro_rules! impl_params_for_tuples {
    ($($first:ident $($rest:ident)*)?) => {
        impl<$($first: Into<Value>, $($rest: Into<Value>),*)?> Params
            for ($($first, $($rest),*)?)
        {
            #[allow(non_snake_case)]
            fn into_values(self) -> Vec<Value> {
                let ($($first, $($rest),*)?) = self;
                vec![$($first.into(), $($rest.into()),*)?]
            }
        }
        $(impl_params_for_tuples!($($rest)*);)?
    };
}

impl_params_for_tuples!(A B C D E F G H I J K L M N O P);
