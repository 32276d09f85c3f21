// The bundler's config. The host provides the `andon:` modules, so they are left out of the bundle.
export default { external: [/^andon:/] };
