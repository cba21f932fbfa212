/* Has nginx's event loop post a semaphore while a descriptor is readable. Lua in nginx has no way
 * to ask for that, and an FFI callback may not be called from the event loop. */
#include <stdint.h>
#include <sys/epoll.h>

/* From nginx and its Lua module, so that their sources are not needed to build this. */
#define NGX_READ_EVENT (EPOLLIN | EPOLLRDHUP)
extern void *ngx_cycle;
intptr_t ngx_add_channel_event(void *cycle, int fd, intptr_t event, void (*handler)(void *event));
int ngx_http_lua_ffi_sema_post(void *semaphore, int count);

static void *watcher;

static void post(void *event) {
  (void)event;
  ngx_http_lua_ffi_sema_post(watcher, 1);
}

/* For one descriptor in each worker, until that is closed. Gives 0, or -1 on failure. */
int wake_on(int fd, void *semaphore) {
  watcher = semaphore;
  return (int)ngx_add_channel_event(ngx_cycle, fd, NGX_READ_EVENT, post);
}
