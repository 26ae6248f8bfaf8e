//! The syntax of Shardy's meshes and shardings.

use xlift_hlo::Result;

use super::Parser;
use crate::ir::{Attribute, AxisRef, MeshSpec, ShardingSpec};

impl<'a> Parser<'a> {
    pub(super) fn sdy_attribute(&mut self, name: &'a str) -> Result<Attribute<'a>> {
        match name {
            "sdy.mesh" => self.mesh(),
            "sdy.sharding" => self.sharding(),
            "sdy.sharding_per_value" => {
                self.at.expect("<")?;
                let shardings = self.shardings()?;
                self.at.expect(">").map(|()| shardings)
            }
            "sdy" if self.at.eat("<manual_axes") => {
                let axes = self.axis_names()?;
                self.at.expect(">").map(|()| axes)
            }
            _ => self.opaque(name),
        }
    }

    /// `<["x"=2, "y"=4], device_ids=[…]>`
    pub(super) fn mesh(&mut self) -> Result<Attribute<'a>> {
        let mut mesh = MeshSpec::default();
        self.each("<", ">", |p| {
            if p.at.eat_word("device_ids") {
                p.at.expect("=")?;
                mesh.devices = p.list("[", "]", |p| p.at.integer::<i64>())?;
            } else {
                mesh.axes = p.list("[", "]", |p| {
                    let name = p.at.string()?;
                    p.at.expect("=")?;
                    Ok((name, p.at.integer()?))
                })?;
            }
            Ok(())
        })?;
        Ok(Attribute::Mesh(mesh.into()))
    }

    pub(super) fn shardings(&mut self) -> Result<Attribute<'a>> {
        Ok(Attribute::Array(self.list::<_, Vec<_>>("[", "]", Self::sharding)?.into()))
    }

    /// `<@mesh, [{"x"}, {"y":(1)2, ?}p0], replicated={"z"}>`
    pub(super) fn sharding(&mut self) -> Result<Attribute<'a>> {
        self.at.expect("<")?;
        let mesh = if self.at.eat_word("mesh") { self.mesh()? } else { Attribute::Symbol(self.symbol()?) };
        self.at.expect(",")?;
        let dims = self.list("[", "]", Self::dim_sharding)?;
        let mut unreduced = false;
        while self.at.eat(",") {
            let role = self.at.word()?;
            self.at.expect("=")?;
            self.at.advance(self.at.name_len(0));
            unreduced |= !self.dim_sharding()?.0.is_empty() && role == "unreduced";
        }
        self.at.expect(">")?;
        Ok(Attribute::Sharding(ShardingSpec { mesh, dims, unreduced }.into()))
    }

    fn dim_sharding(&mut self) -> Result<(Vec<AxisRef<'a>>, bool)> {
        let (mut axes, mut open) = (Vec::new(), false);
        self.each("{", "}", |p| {
            if p.at.eat("?") {
                open = true;
            } else {
                let name = p.at.string()?;
                axes.push(AxisRef { name, part: if p.at.eat(":") { Some(p.sub_axis()?) } else { None } });
            }
            Ok(())
        })?;
        if self.at.eat("p") {
            self.at.integer::<u64>()?;
        }
        Ok((axes, open))
    }

    /// `(before)size`
    pub(super) fn sub_axis(&mut self) -> Result<(i64, i64)> {
        self.at.expect("(")?;
        let before = self.at.integer()?;
        self.at.expect(")")?;
        Ok((before, self.at.integer()?))
    }

    /// `{"x", "y"}`
    pub(super) fn axis_names(&mut self) -> Result<Attribute<'a>> {
        let names: Vec<_> = self.list("{", "}", |p| p.at.bytes().map(Attribute::String))?;
        Ok(Attribute::Array(names.into()))
    }
}
