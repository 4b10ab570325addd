//! The methods that every front end has.

/// Gives `struct Name<T>(Backend<T, _>)` the constructors and settings of a front end, and makes it
/// a tower `Service`.
#[macro_export]
macro_rules! front_end {
    ($name:ident) => {
        const _: () = {
            use ::std::convert::Infallible;
            use ::std::task::{Context, Poll};

            use $crate::names::*;
            use $crate::{Answer, Backend, Parts};

            impl<T: Answer> $name<T> {
                /// A backend for many users. `identify` gives the id of the user that a request is
                /// from, or `None` for 401. If finding that out is async, do it in a layer and leave
                /// the user in the request's extensions.
                pub fn new(
                    runner: Runner<T>,
                    identify: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
                ) -> Self {
                    Self(Backend::new(runner, identify))
                }

                /// A backend for the one person at this machine. It answers only requests that are
                /// addressed to loopback.
                pub fn single_user(runner: Runner<T>) -> Self {
                    Self(Backend::single_user(runner))
                }

                /// Adjusts each turn from its request, such as to give it a context.
                pub fn prepare(
                    self,
                    prepare: impl Fn(Turn<T>, &Parts) -> Turn<T> + Send + Sync + 'static,
                ) -> Self {
                    Self(self.0.prepare(prepare))
                }

                /// Lets pages at this origin, such as `https://app.example.com`, call the backend
                /// with their credentials.
                pub fn allow_origin(self, origin: &str) -> Self {
                    Self(self.0.allow_origin(origin))
                }

                /// Has [`serve`](Self::serve) stop listening when `signal` comes, such as
                /// `termination()`. It then shuts the runner down, and returns.
                pub fn shutdown_on(
                    self,
                    signal: impl Future<Output = ()> + Send + 'static,
                ) -> Self {
                    Self(self.0.shutdown_on(signal))
                }

                /// How long running turns then get to finish; the default is 10 s.
                pub fn shutdown_grace(self, grace: ::std::time::Duration) -> Self {
                    Self(self.0.shutdown_grace(grace))
                }

                /// Serves the backend by itself at `address`, until it is
                /// [shut down](Self::shutdown_on) or the future is dropped.
                ///
                /// # Errors
                /// If the address cannot be listened on, or is not loopback for a
                /// [`single_user`](Self::single_user).
                pub async fn serve(self, address: impl ToSocketAddrs) -> Result<()> {
                    self.0.serve(address).await
                }

                /// As [`serve`](Self::serve), on a listener of your own.
                ///
                /// # Errors
                /// If its address is not loopback for a [`single_user`](Self::single_user).
                pub async fn serve_on(self, listener: TcpListener) -> Result<()> {
                    self.0.serve_on(listener).await
                }
            }

            impl<T, B> Service<Request<B>> for $name<T>
            where
                T: Answer,
                B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
            {
                type Response = Response;
                type Error = Infallible;
                type Future = BoxFuture<'static, Result<Response, Infallible>>;

                fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
                    Poll::Ready(Ok(()))
                }

                fn call(&mut self, request: Request<B>) -> Self::Future {
                    self.0.answer(request)
                }
            }

            impl<T> Clone for $name<T> {
                fn clone(&self) -> Self {
                    Self(self.0.clone())
                }
            }

            impl<T> ::std::fmt::Debug for $name<T> {
                fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                    f.debug_tuple(stringify!($name)).field(&self.0).finish()
                }
            }
        };
    };
}

/// For a [`front_end!`] whose options are just [`ThreadOptions`](crate::thread::ThreadOptions):
/// declares a type of its own for them, and the methods that set them.
#[macro_export]
macro_rules! thread_settings {
    ($name:ident, $options:ident) => {
        #[derive(Clone, Default)]
        struct $options($crate::thread::ThreadOptions);

        impl AsRef<$crate::thread::ThreadOptions> for $options {
            fn as_ref(&self) -> &$crate::thread::ThreadOptions {
                &self.0
            }
        }

        impl<T: $crate::Answer> $name<T> {
            /// Lets the browser see the arguments and results of the tools for whose names `is_shown`
            /// holds. By default it sees only the names, and the arguments that it is asked to
            /// approve.
            pub fn show_tools(
                self,
                is_shown: impl Fn(&str) -> bool + Send + Sync + 'static,
            ) -> Self {
                Self(
                    self.0
                        .with_options(|options| options.0.show_tools(is_shown)),
                )
            }

            /// The largest attachment; the default is 10 MiB.
            pub fn max_attachment_bytes(self, limit: usize) -> Self {
                Self(
                    self.0
                        .with_options(|options| options.0.max_attachment_bytes = limit),
                )
            }

            /// Passes an attachment that is a link on to the model, whose provider or engine then
            /// fetches it. By default only the content of files is taken.
            pub fn allow_attachment_links(self) -> Self {
                Self(self.0.with_options(|options| options.0.allows_links = true))
            }
        }
    };
}
