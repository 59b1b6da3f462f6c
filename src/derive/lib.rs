//! `#[derive(Tree)]`. Use it through `cranegrad`, which documents it.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Fields, Ident, Result, parse_quote};

/// Implements `Tree` for a struct or an enum. A field may be marked `#[tree(frozen)]` or
/// `#[tree(static)]`.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    expand(input).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let arms = match &input.data {
        Data::Struct(data) => vec![arms(quote!(Self), &data.fields, quote!())?],
        Data::Enum(data) => {
            let variant_arms = data.variants.iter().enumerate().map(|(number, variant)| {
                let name = &variant.ident;
                let tag = quote!(::cranegrad::tree::Static::visit_static(&#number, visitor));
                let tag = quote!(visitor.field(&".variant", |visitor| #tag););
                arms(quote!(Self::#name), &variant.fields, tag)
            });
            variant_arms.collect::<Result<_>>()?
        }
        Data::Union(_) => return Err(Error::new(input.span(), "a union cannot be a tree")),
    };
    let (visits, rebuilds): (Vec<_>, Vec<_>) = arms.into_iter().unzip();

    for param in input.generics.type_params_mut() {
        param.bounds.push(parse_quote!(::cranegrad::Tree));
    }
    let name = &input.ident;
    let (impl_generics, type_generics, where_clause) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics ::cranegrad::Tree for #name #type_generics #where_clause {
            fn visit(&self, visitor: &mut ::cranegrad::tree::Visitor) {
                match self { #(#visits)* }
            }

            fn rebuild(&self, leaves: &mut ::cranegrad::tree::Leaves) -> Self {
                match self { #(#rebuilds)* }
            }
        }
    })
}

/// The match arms of `visit` and of `rebuild` for one struct or variant.
fn arms(
    path: TokenStream,
    fields: &Fields,
    tag: TokenStream,
) -> Result<(TokenStream, TokenStream)> {
    let members: Vec<_> = fields.members().collect();
    let names: Vec<_> = (0..fields.len()).map(|number| format_ident!("field_{number}")).collect();
    let code = fields.iter().zip(&names).map(|(field, name)| field_code(field, name));
    let (visits, rebuilds): (Vec<_>, Vec<_>) = code.collect::<Result<_>>()?;
    let steps = members.iter().map(|member| format!(".{}", quote!(#member)));
    let pattern = quote!(#path { #(#members: #names),* });
    Ok((
        quote!(#pattern => { #tag #(visitor.field(&#steps, |visitor| #visits);)* }),
        quote!(#pattern => #path { #(#members: #rebuilds),* },),
    ))
}

/// How to visit and how to rebuild the field that is bound to `name`.
fn field_code(field: &Field, name: &Ident) -> Result<(TokenStream, TokenStream)> {
    // Errors about a missing trait then point at the field's type.
    let ty = &field.ty;
    let tree = quote_spanned!(ty.span()=> <#ty as ::cranegrad::Tree>);
    let plain = quote_spanned!(ty.span()=> <#ty as ::cranegrad::tree::Static>);
    let rebuild = quote!(#tree::rebuild(#name, leaves));

    let mut attributes = field.attrs.iter().filter(|attribute| attribute.path().is_ident("tree"));
    let Some(attribute) = attributes.next() else {
        return Ok((quote!(#tree::visit(#name, visitor)), rebuild));
    };
    if let Some(second) = attributes.next() {
        return Err(Error::new(second.span(), "a field takes one `tree` attribute"));
    }
    match attribute.parse_args_with(Ident::parse_any)? {
        role if role == "frozen" => Ok((quote!(visitor.frozen(#name)), rebuild)),
        role if role == "static" => Ok((
            quote!(#plain::visit_static(#name, visitor)),
            quote!(::core::clone::Clone::clone(#name)),
        )),
        role => Err(Error::new(role.span(), "expected `frozen` or `static`")),
    }
}
