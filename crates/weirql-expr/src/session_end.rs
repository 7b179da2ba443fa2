//! The end of the session window that one row starts.

use arrow::datatypes::DataType;
use weirql_types::{Error, Interval, Result, Zone, type_name};

use crate::calendar::{self, zone_of};
use crate::expr::Expr;
use crate::kernel::KernelSpec;

impl Expr {
    /// This timestamp plus `gap`, an interval or the text of one. It is null unless that is later.
    pub fn session_end(self, gap: Self, zone: Zone) -> Result<Self> {
        let data_type = self.data_type().clone();
        let zone = zone_of(&data_type, zone);
        if !matches!(gap.data_type(), DataType::Utf8 | DataType::Duration(_)) {
            return Err(Error::query("a session's gap is a length of time")
                .with_label(format!("is {}", type_name(gap.data_type())))
                .with_help("write it as '5 minutes', or as INTERVAL 5 MINUTES"));
        }
        let spec = KernelSpec::new(format!("session end in {zone}")).infallible();
        Ok(spec.call([self, gap], data_type, move |args| {
            let time = args.longs(0);
            let end = |row, Interval { months, micros }| {
                let start = match months {
                    0 => time(row),
                    _ => calendar::add_months_to_instant(time(row), months.into(), zone)?,
                };
                calendar::add_day_time(start, micros, zone).filter(|end| *end > time(row))
            };
            if *args.data_type(1) != DataType::Utf8 {
                let micros = args.longs(1);
                return args
                    .map_or_null(|row| end(row, Interval { months: 0, micros: micros(row) }));
            }
            let (text, mut last) = (args.strings(1), ("", None));
            args.map_or_null(|row| {
                // A constant gap is the same text in the same place for every row.
                if !std::ptr::eq(text(row), last.0) && text(row) != last.0 {
                    last = (text(row), Interval::parse(text(row)).ok());
                }
                end(row, last.1?)
            })
        }))
    }
}
