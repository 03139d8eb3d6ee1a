#pragma once

namespace ddpd::compat {

/// Gives access to a private member of one of torch's classes. An explicit instantiation may name
/// a private member, and a friend function can then return the pointer to it:
///
///   struct Tag { using Pointer = int Class::*; friend Pointer member_of(Tag); };
///   template struct Expose<Tag, &Class::member_>;
template <typename Tag, typename Tag::Pointer Member>
struct Expose {
  friend typename Tag::Pointer member_of(Tag /*tag*/) { return Member; }
};

}  // namespace ddpd::compat
