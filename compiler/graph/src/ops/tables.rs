//! Lookup tables of numbers that are filled once. A table is two variables: its keys and its values.

use std::sync::Arc;

use xlift_hlo::{DType, Error, Result, Value, ensure};

use super::Access::{Read, Write};
use super::indexing::take;
use super::searching::find;
use super::{OpDef, Single, any, effect, one};
use crate::Datum;
use crate::lower::Call;
use crate::variables::{hidden_name, variable_name};

pub(super) const OPS: &[OpDef] = &[
    any("HashTableV2", Single, |c| Ok(vec![Datum::Resource(variable_name(c.node))])),
    effect("InitializeTableV2 LookupTableImportV2", |c| {
        let columns = [c.arg(1)?, c.arg(2)?];
        ensure!(c.shape::<1>(columns[0])? == c.shape(columns[1])?, "each key must have one value");
        column_names(c)?.iter().zip(columns).for_each(|(name, column)| c.write(name, column));
        Ok(())
    })
    .with(Write),
    one("LookupTableFindV2", |c| {
        let [keys, values] = columns(c)?;
        let [is_found, place] = find(c, keys, c.arg(1)?)?;
        c.select(is_found, take(c, values, place, 0, 0)?, c.arg(2)?)
    })
    .with(Read),
    one("LookupTableSizeV2", |c| Ok(c.scalar(DType::I64, c.ty(columns(c)?[0]).count()))).with(Read),
];

fn column_names(c: &Call<'_>) -> Result<[Arc<str>; 2]> {
    let table = c.variable(0)?;
    Ok(["keys", "values"].map(|column| hidden_name(format_args!("{table}/{column}"))))
}

fn columns(c: &Call<'_>) -> Result<[Value; 2]> {
    let [keys, values] = column_names(c)?;
    if !c.has_variable(&keys) {
        return Err(Error::new(format!("the table `{}` has not been filled", c.variable(0)?))
            .help("run its initializer first or, if that reads a file, feed this node's result"));
    }
    Ok([c.read(&keys)?, c.read(&values)?])
}
